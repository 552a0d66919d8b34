//! Host tests, on trees built here.

mod builder;
mod consoles;
mod damage;
mod description;
mod nodes;
