//! Model providers behind one client.
