//! The HTTP API's types and client.
