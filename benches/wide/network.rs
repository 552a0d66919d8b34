//! Both ends of TCP and UDP over a loopback device, which leaves out the checksums and the driver.

use alloc::format;
use alloc::vec::Vec;

use gobare::go;
use gobare::net::smoltcp::phy::{Loopback, Medium};
use gobare::net::smoltcp::wire::HardwareAddress;
use gobare::net::{self, Config, TcpListener, TcpStream, UdpSocket};

use crate::harness::measure;

const SERVER: &str = "127.0.0.1:7";

/// The stack's goroutine never ends, so it must start before the harness counts goroutines.
pub fn start() {
    let config = Config::new().address("127.0.0.1/8".parse().unwrap());
    net::start_on(Loopback::new(Medium::Ip), HardwareAddress::Ip, config).unwrap();
}

pub fn all() {
    let listener = TcpListener::bind(SERVER).unwrap();
    measure("net/connect", 500, |ops| {
        for _ in 0..ops {
            let _ends = (
                TcpStream::connect(SERVER).unwrap(),
                listener.accept().unwrap(),
            );
        }
    });

    for connections in [1, 10, 100, 1000] {
        let open = |_| {
            let (client, (server, _)) = (
                TcpStream::connect(SERVER).unwrap(),
                listener.accept().unwrap(),
            );
            go(move || -> net::Result<()> {
                let mut message = [0; 64];
                loop {
                    server.read_exact(&mut message)?;
                    server.write_all(&message)?;
                }
            });
            client
        };
        let clients: Vec<_> = (0..connections).map(open).collect();
        measure(&format!("net/round_trip/{connections}"), 5000, |ops| {
            for client in clients.iter().cycle().take(ops) {
                client.write_all(&[1; 64]).unwrap();
                client.read_exact(&mut [0; 64]).unwrap();
            }
        });
    }

    let socket = UdpSocket::bind(SERVER).unwrap();
    let own = socket.local_addr().unwrap();
    measure("net/datagram", 2000, |ops| {
        for _ in 0..ops {
            socket.send_to(&[1; 64], own).unwrap();
            assert_eq!(socket.recv(&mut [0; 64]), Ok(64));
        }
    });
}
