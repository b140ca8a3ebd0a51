//! Outside programs: install, sandbox, limit, clean up.
