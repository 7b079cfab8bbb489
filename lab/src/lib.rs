//! Tests on hosts made from namespaces.
