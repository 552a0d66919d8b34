//! Builds device tree blobs.

/// A tree under construction. Naming a node in a path creates it.
#[derive(Clone, Debug, Default)]
pub struct Tree {
    root: Branch,
    reservations: Vec<[u64; 2]>,
}

#[derive(Clone, Debug, Default)]
struct Branch {
    name: String,
    properties: Vec<(String, Vec<u8>)>,
    children: Vec<Branch>,
}

pub const GIC: u32 = 1;

impl Tree {
    /// One core, a GICv2, 256 MiB and a PL011 behind a bus that moves it to 0x3f20_1000.
    pub fn machine() -> Self {
        Self::default()
            .cells("/#address-cells", &[2])
            .cells("/#size-cells", &[1])
            .cells("/interrupt-parent", &[GIC])
            .text("/aliases/serial0", "/soc/serial@7e201000")
            .text("/chosen/stdout-path", "serial0:115200n8")
            .text("/psci/compatible", "arm,psci-1.0")
            .text("/psci/method", "smc")
            .core(0)
            .ram("/memory@0", &[0, 0, 0x1000_0000])
            .text("/timer/compatible", "arm,armv8-timer")
            .cells(
                "/timer/interrupts",
                &[1, 13, 4, 1, 14, 4, 1, 11, 4, 1, 10, 4],
            )
            .text("/gic/compatible", "arm,gic-400")
            .cells("/gic/phandle", &[GIC])
            .cells("/gic/interrupt-controller", &[])
            .cells("/gic/#interrupt-cells", &[3])
            .cells(
                "/gic/reg",
                &[0, 0x4004_1000, 0x1000, 0, 0x4004_2000, 0x2000],
            )
            .bus("/soc", &[0x7e00_0000, 0, 0x3f00_0000, 0x100_0000])
            .text(
                "/soc/serial@7e201000/compatible",
                "arm,pl011\0arm,primecell",
            )
            .cells("/soc/serial@7e201000/reg", &[0x7e20_1000, 0x200])
            .cells("/soc/serial@7e201000/interrupts", &[0, 121, 4])
    }

    pub fn core(self, mpidr: u64) -> Self {
        let path = format!("/cpus/cpu@{mpidr:x}");
        self.bytes(&format!("{path}/reg"), &mpidr.to_be_bytes())
            .text(&format!("{path}/enable-method"), "psci")
    }

    pub fn ram(self, path: &str, reg: &[u32]) -> Self {
        self.text(&format!("{path}/device_type"), "memory")
            .cells(&format!("{path}/reg"), reg)
    }

    /// A bus with one cell for addresses and one for sizes.
    pub fn bus(self, path: &str, ranges: &[u32]) -> Self {
        self.cells(&format!("{path}/#address-cells"), &[1])
            .cells(&format!("{path}/#size-cells"), &[1])
            .cells(&format!("{path}/ranges"), ranges)
    }

    pub fn reserve(mut self, address: u64, size: u64) -> Self {
        self.reservations.push([address, size]);
        self
    }

    pub fn cells(self, path: &str, cells: &[u32]) -> Self {
        self.bytes(path, &words(cells))
    }

    pub fn text(self, path: &str, text: &str) -> Self {
        self.bytes(path, &[text.as_bytes(), b"\0"].concat())
    }

    /// Sets the property that ends `path`.
    pub fn bytes(self, path: &str, value: &[u8]) -> Self {
        let mut tree = self.without(path);
        let (node, name) = tree.locate(path);
        node.properties.push((name.into(), value.into()));
        tree
    }

    /// Removes the property or node that ends `path`.
    pub fn without(mut self, path: &str) -> Self {
        let (node, name) = self.locate(path);
        node.properties.retain(|(existing, _)| existing != name);
        node.children.retain(|child| child.name != name);
        self
    }

    fn locate<'p>(&mut self, path: &'p str) -> (&mut Branch, &'p str) {
        let (nodes, last) = path.rsplit_once('/').unwrap();
        let mut node = &mut self.root;
        for name in nodes.split('/').skip(1) {
            let found = node.children.iter().position(|child| child.name == name);
            let index = found.unwrap_or_else(|| {
                node.children.push(Branch {
                    name: name.into(),
                    ..Branch::default()
                });
                node.children.len() - 1
            });
            node = &mut node.children[index];
        }
        (node, last)
    }

    /// The path of every property.
    pub fn paths(&self) -> Vec<String> {
        fn below(node: &Branch, path: &str) -> Vec<String> {
            let own = node
                .properties
                .iter()
                .map(|(name, _)| format!("{path}/{name}"));
            let children = node.children.iter();
            own.chain(children.flat_map(|child| below(child, &format!("{path}/{}", child.name))))
                .collect()
        }
        below(&self.root, "")
    }

    pub fn blob(&self) -> Vec<u8> {
        let (mut structure, mut strings) = (Vec::new(), Vec::new());
        self.root.flatten(&mut structure, &mut strings);
        assemble(&self.reservations, &structure, &strings)
    }
}

impl Branch {
    fn flatten(&self, structure: &mut Vec<u8>, strings: &mut Vec<u8>) {
        let append = |structure: &mut Vec<u8>, head: &[u32], body: &[u8]| {
            structure.extend(words(head).iter().chain(body));
            structure.resize(structure.len().next_multiple_of(4), 0);
        };
        append(structure, &[1], format!("{}\0", self.name).as_bytes());
        for (name, value) in &self.properties {
            append(
                structure,
                &[3, value.len() as u32, strings.len() as u32],
                value,
            );
            strings.extend(name.bytes().chain([0]));
        }
        for child in &self.children {
            child.flatten(structure, strings);
        }
        append(structure, &[2], &[]);
    }
}

/// A blob from its blocks. The last token is added.
pub fn assemble(reservations: &[[u64; 2]], structure: &[u8], strings: &[u8]) -> Vec<u8> {
    let entries = reservations.as_flattened().iter().chain(&[0, 0]);
    let reservations: Vec<u8> = entries.flat_map(|word| word.to_be_bytes()).collect();
    let structure = [structure, &words(&[9])].concat();
    let (structure_size, strings_size) = (structure.len() as u32, strings.len() as u32);
    let structure_at = 40 + reservations.len() as u32;
    let strings_at = structure_at + structure_size;
    let size = strings_at + strings_size;
    let header = [
        0xd00d_feed,
        size,
        structure_at,
        strings_at,
        40,
        17,
        16,
        0,
        strings_size,
        structure_size,
    ];
    [&words(&header), &reservations, &structure, strings].concat()
}

pub fn words(cells: &[u32]) -> Vec<u8> {
    cells.iter().flat_map(|cell| cell.to_be_bytes()).collect()
}
