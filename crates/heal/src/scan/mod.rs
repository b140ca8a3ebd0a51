//! The lanes, their correlation and the route.
