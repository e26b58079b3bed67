//! Which values are secret, and keeping them out of everything that we print or store.
