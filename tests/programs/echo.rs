//! Echoes TCP and UDP on port 7, until the datagram "quit". With the boot argument `compute`, every
//! core also has a goroutine that never parks.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec;

use gobare::net::{self, TcpListener, TcpStream, UdpSocket};
use gobare::{Builder, go, println, runtime};

#[gobare::main]
fn main() -> net::Result<()> {
    let (listener, socket) = (
        TcpListener::bind("0.0.0.0:7")?,
        UdpSocket::bind("0.0.0.0:7")?,
    );
    if runtime::boot_args()
        .split(' ')
        .any(|word| word == "compute")
    {
        for core in 0..runtime::num_cpu() {
            let compute = || loop {
                core::hint::black_box(0);
            };
            Builder::new().core(core).go::<_, ()>(compute).unwrap();
        }
    }
    println!("listening on {}", net::address(None)?);
    go(move || {
        for stream in listener.incoming().flatten() {
            go(move || echo(&stream));
        }
    });
    let mut buffer = vec![0; 2048];
    loop {
        let (count, sender) = socket.recv_from(&mut buffer)?;
        match &buffer[..count] {
            b"quit" => return Ok(()),
            datagram => socket.send_to(datagram, sender)?,
        };
    }
}

fn echo(stream: &TcpStream) -> net::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    while let count @ 1.. = stream.read(&mut buffer)? {
        stream.write_all(&buffer[..count])?;
    }
    Ok(())
}
