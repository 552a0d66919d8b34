//! Nodes and their properties.

use core::fmt;

use super::blob::{Token, until_nul};
use super::{DeviceTree, MAX_DEPTH};
use crate::Error;

/// A node of the device tree: usually one device.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    tree: DeviceTree<'a>,
    offset: usize,
}

/// The value of a property.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Property<'a>(&'a [u8]);

impl<'a> Node<'a> {
    pub(super) fn at(tree: DeviceTree<'a>, offset: usize) -> Self {
        Self { tree, offset }
    }

    /// The tree that the node is part of.
    pub fn tree(self) -> DeviceTree<'a> {
        self.tree
    }

    /// The name with its unit address, such as `serial@7e201000`. The root's is empty.
    pub fn name(self) -> &'a str {
        match self.tree.tokens(self.offset).next() {
            Some((_, Token::Begin { name })) => text(name).unwrap_or_default(),
            _ => "",
        }
    }

    /// The node that holds this one. This walks the tree, which has no upward links.
    pub fn parent(self) -> Option<Self> {
        let mut ancestors = [0u32; MAX_DEPTH + 1];
        for (depth, node) in self.tree.root().descendants() {
            if node.offset == self.offset {
                return Some(Self::at(self.tree, ancestors[depth - 1] as usize));
            }
            ancestors[depth] = node.offset as u32;
        }
        None
    }

    /// Every node below this one, with its depth relative to this one.
    pub(super) fn descendants(self) -> impl Iterator<Item = (usize, Self)> {
        let mut tokens = self.tree.tokens(self.offset).skip(1);
        let mut depth = 0usize;
        let next = move || loop {
            match tokens.next()? {
                (offset, Token::Begin { .. }) => {
                    depth += 1;
                    return Some((depth, Self::at(self.tree, offset)));
                }
                (_, Token::End) => depth = depth.checked_sub(1)?,
                _ => {}
            }
        };
        core::iter::from_fn(next).fuse()
    }

    /// The nodes directly below this one.
    pub fn children(self) -> impl Iterator<Item = Self> {
        self.descendants()
            .filter_map(|(depth, node)| (depth == 1).then_some(node))
    }

    /// The first child called `name`, with or without its unit address.
    pub fn child(self, name: &str) -> Option<Self> {
        self.children().find(|child| {
            let rest = child.name().strip_prefix(name);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('@'))
        })
    }

    /// Each property's name and value. The name runs to the end of the strings block, so that a
    /// look-up need not search for its NUL.
    fn raw_properties(self) -> impl Iterator<Item = (&'a [u8], Property<'a>)> {
        let tokens = self.tree.tokens(self.offset).skip(1);
        tokens
            .filter(|(_, token)| !matches!(token, Token::Nop))
            .map_while(move |(_, token)| {
                let Token::Property { name_offset, value } = token else {
                    return None;
                };
                Some((self.tree.strings_from(name_offset), Property(value)))
            })
    }

    /// The name and value of each property.
    pub fn properties(self) -> impl Iterator<Item = (&'a str, Property<'a>)> {
        self.raw_properties()
            .filter_map(|(name, value)| Some((text(until_nul(name)?)?, value)))
    }

    /// The property called `name`.
    pub fn property(self, name: &str) -> Option<Property<'a>> {
        self.raw_properties().find_map(|(strings, value)| {
            (strings.get(name.len()) == Some(&0) && strings.starts_with(name.as_bytes()))
                .then_some(value)
        })
    }

    /// The property called `name`, if it is one cell.
    pub fn u32(self, name: &str) -> Option<u32> {
        self.property(name)?.as_u32()
    }

    /// The first string of the property called `name`.
    pub fn string(self, name: &str) -> Option<&'a str> {
        self.property(name)?.strings().next()
    }

    /// The models that the device is compatible with, most specific first.
    pub fn compatible(self) -> impl Iterator<Item = &'a str> {
        self.property("compatible").unwrap_or_default().strings()
    }

    /// Whether [`compatible`](Self::compatible) lists `model`.
    pub fn is_compatible(self, model: &str) -> bool {
        self.compatible().any(|listed| listed == model)
    }

    /// Whether `status` allows the device to be used.
    pub fn is_enabled(self) -> bool {
        matches!(self.string("status"), None | Some("okay" | "ok"))
    }

    /// A property of one cell, or `default` if it is absent.
    pub(crate) fn u32_or(self, name: &'static str, default: u32) -> Result<u32, Error<'a>> {
        self.property(name)
            .map_or(Some(default), Property::as_u32)
            .ok_or(self.bad_property(name))
    }

    pub(crate) fn bad_property(self, property: &'static str) -> Error<'a> {
        Error::BadProperty {
            node: self.name(),
            property,
        }
    }

    pub(crate) fn no_driver(self, role: &'static str) -> Error<'a> {
        let compatible = self.compatible().next();
        compatible.map_or(self.bad_property("compatible"), |compatible| {
            Error::NoDriver { role, compatible }
        })
    }
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.name()).finish()
    }
}

impl<'a> Property<'a> {
    /// The bytes as they stand in the tree.
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// The value, if it is one cell.
    pub fn as_u32(self) -> Option<u32> {
        self.0.try_into().ok().map(u32::from_be_bytes)
    }

    /// The value, if it is one cell or two.
    pub fn as_u64(self) -> Option<u64> {
        let wide = self.0.try_into().ok().map(u64::from_be_bytes);
        wide.or(self.as_u32().map(u64::from))
    }

    /// The value as 32-bit cells.
    pub fn cells(self) -> impl Iterator<Item = u32> + Clone {
        self.0.as_chunks().0.iter().copied().map(u32::from_be_bytes)
    }

    /// The value as a list of strings. It ends early at one that is not UTF-8.
    pub fn strings(self) -> impl Iterator<Item = &'a str> {
        self.0
            .split_inclusive(|&byte| byte == 0)
            .map_while(|item| text(until_nul(item)?))
    }

    /// Removes the first `cells` cells and returns them.
    pub(super) fn take(&mut self, cells: u32) -> Option<Self> {
        self.0.split_off(..cells as usize * 4).map(Self)
    }
}

fn text(bytes: &[u8]) -> Option<&str> {
    core::str::from_utf8(bytes).ok()
}
