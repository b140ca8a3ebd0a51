//! A contract, deployed and working, with its accounts and mocks.
