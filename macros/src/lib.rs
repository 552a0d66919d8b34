//! The attributes of gobare.
