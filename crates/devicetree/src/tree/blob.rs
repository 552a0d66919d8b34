//! The blob's header and tokens (Devicetree Specification, chapter 5).

use core::fmt;

use super::{MAX_DEPTH, Node};
use crate::Error;

/// The largest blob that the arm64 boot protocol allows.
pub const MAX_TREE_SIZE: usize = 2 << 20;

const MAGIC: usize = 0xd00d_feed;
const VERSION: usize = 17;
const HEADER_SIZE: usize = 40;

/// The size of the blob that starts with `header`; `None` if it is no blob or is too large.
pub fn tree_size(header: &[u8; 8]) -> Option<usize> {
    let size = word(header, 4)?;
    (word(header, 0)? == MAGIC && (HEADER_SIZE..=MAX_TREE_SIZE).contains(&size)).then_some(size)
}

/// A device tree whose structure has been checked.
#[derive(Clone, Copy)]
pub struct DeviceTree<'a> {
    structure: &'a [u8],
    strings: &'a [u8],
    reservations: &'a [[u8; 16]],
}

/// One element of the structure block.
pub(super) enum Token<'a> {
    Begin { name: &'a [u8] },
    End,
    Property { name_offset: usize, value: &'a [u8] },
    Nop,
}

impl<'a> DeviceTree<'a> {
    /// Checks a blob. Bytes past the size in its header are ignored.
    pub fn new(blob: &'a [u8]) -> Result<Self, Error<'a>> {
        if word(blob, 0) != Some(MAGIC) {
            return Err(Error::NotATree);
        }
        let expected = word(blob, 4).unwrap_or(0).max(HEADER_SIZE);
        if expected > MAX_TREE_SIZE {
            return Err(Error::TooMany {
                what: "bytes",
                limit: MAX_TREE_SIZE,
            });
        }
        let found = blob.len();
        let blob = blob
            .get(..expected)
            .ok_or(Error::Truncated { expected, found })?;

        let field = |offset| word(blob, offset).unwrap_or(0);
        let garbled = |problem, offset| Error::Garbled { problem, offset };
        if !(field(24)..=field(20)).contains(&VERSION) {
            return Err(garbled("its format is not compatible with version 17", 20));
        }
        let block = |start, size| {
            blob.get(field(start)..field(start) + field(size))
                .ok_or(garbled("a block lies outside the blob", start))
        };
        let (entries, _) = blob.get(field(16)..).unwrap_or_default().as_chunks();
        let count = (entries.iter().position(|entry| *entry == [0; 16]))
            .ok_or(garbled("the list of reservations has no end", 16))?;
        let tree = Self {
            structure: block(8, 36)?,
            strings: block(12, 32)?,
            reservations: &entries[..count],
        };
        tree.check_structure(field(8))?;
        Ok(tree)
    }

    /// Checks that the tokens make one whole root node. `start` is their offset in the blob.
    fn check_structure(self, start: usize) -> Result<(), Error<'a>> {
        let last_terminator = self.strings.iter().rposition(|&byte| byte == 0);
        let (mut offset, mut depth, mut properties_allowed) = (0, 0, false);
        loop {
            let garbled = |problem| Error::Garbled {
                problem,
                offset: start + offset,
            };
            let (token, next) =
                (self.token(offset)).ok_or(garbled("expected a whole node or property"))?;
            match token {
                Token::Begin { .. } if depth == MAX_DEPTH => {
                    return Err(Error::TooMany {
                        what: "levels of nesting",
                        limit: MAX_DEPTH,
                    });
                }
                Token::Begin { name } if !name.is_ascii() => {
                    return Err(garbled("a node's name is not text"));
                }
                Token::Begin { .. } => (depth, properties_allowed) = (depth + 1, true),
                _ if depth == 0 => return Err(garbled("expected the root node")),
                Token::End if depth == 1 => return Ok(()),
                Token::End => (depth, properties_allowed) = (depth - 1, false),
                Token::Property { .. } if !properties_allowed => {
                    return Err(garbled("a property follows a child node"));
                }
                Token::Property { name_offset, .. } if Some(name_offset) > last_terminator => {
                    return Err(garbled("a property's name lies outside the strings"));
                }
                Token::Property { .. } | Token::Nop => {}
            }
            offset = next;
        }
    }

    /// The token at `offset` and the offset of the next; `None` at the end or on damage.
    fn token(self, offset: usize) -> Option<(Token<'a>, usize)> {
        let rest = self.structure.get(offset + 4..)?;
        let (token, size) = match word(self.structure, offset)? {
            1 => {
                let name = until_nul(rest)?;
                (Token::Begin { name }, name.len() + 1)
            }
            2 => (Token::End, 0),
            3 => {
                let value = rest.get(8..8 + word(rest, 0)?)?;
                (
                    Token::Property {
                        name_offset: word(rest, 4)?,
                        value,
                    },
                    8 + value.len(),
                )
            }
            4 => (Token::Nop, 0),
            _ => return None,
        };
        Some((token, offset + 4 + size.next_multiple_of(4)))
    }

    /// The tokens from `offset` on, each with its offset.
    pub(super) fn tokens(self, mut offset: usize) -> impl Iterator<Item = (usize, Token<'a>)> {
        core::iter::from_fn(move || {
            let (token, next) = self.token(offset)?;
            Some((core::mem::replace(&mut offset, next), token))
        })
    }

    /// The strings block from `offset` on.
    pub(super) fn strings_from(self, offset: usize) -> &'a [u8] {
        self.strings.get(offset..).unwrap_or_default()
    }

    /// The address and size of each entry in the header's list of reserved memory.
    pub(crate) fn reservations(self) -> impl Iterator<Item = (u64, u64)> {
        let entries = self
            .reservations
            .iter()
            .map(|entry| u128::from_be_bytes(*entry));
        entries.map(|entry| ((entry >> 64) as u64, entry as u64))
    }

    /// The root node.
    pub fn root(self) -> Node<'a> {
        Node::at(self, 0)
    }

    /// Every node, parents before their children.
    pub fn nodes(self) -> impl Iterator<Item = Node<'a>> {
        let root = self.root();
        core::iter::once(root).chain(root.descendants().map(|(_, node)| node))
    }

    /// The node at a path such as `/soc/serial@7e201000`, or at an alias such as `serial0`. A unit
    /// address may be left out.
    pub fn find(self, path: &str) -> Option<Node<'a>> {
        let descend = |from: Node<'a>, path: &str| {
            let mut names = path.split('/').filter(|name| !name.is_empty());
            names.try_fold(from, Node::child)
        };
        let (alias, rest) = path.split_once('/').unwrap_or((path, ""));
        let start = match alias {
            "" if path.is_empty() => return None,
            "" => self.root(),
            _ => descend(self.root(), self.root().child("aliases")?.string(alias)?)?,
        };
        descend(start, rest)
    }

    /// The enabled nodes that list `compatible`.
    pub fn find_compatible(self, compatible: &str) -> impl Iterator<Item = Node<'a>> {
        self.nodes()
            .filter(move |node| node.is_compatible(compatible) && node.is_enabled())
    }

    /// The node that other nodes refer to by `phandle`.
    pub fn find_phandle(self, phandle: u32) -> Option<Node<'a>> {
        self.nodes()
            .find(|node| node.u32("phandle") == Some(phandle))
    }
}

impl fmt::Debug for DeviceTree<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let model = self.root().string("model");
        f.debug_struct("DeviceTree")
            .field("model", &model)
            .finish_non_exhaustive()
    }
}

/// A big-endian word, read without assuming alignment.
fn word(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

/// The bytes before the first NUL, if there is one.
pub(super) fn until_nul(bytes: &[u8]) -> Option<&[u8]> {
    Some(&bytes[..bytes.iter().position(|&byte| byte == 0)?])
}
