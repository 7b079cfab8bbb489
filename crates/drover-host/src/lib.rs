//! What touches a machine: resource drivers, fencing, watchdog, facts.
