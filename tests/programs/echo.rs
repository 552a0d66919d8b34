//! Echoes TCP and UDP on port 7, until the datagram "quit". With the boot argument `compute`, every
//! core also has a goroutine that never parks. With `watch`, it says when a connection first waits
//! for data. With `peak`, it first uses all of memory once.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::{vec, vec::Vec};

use gobare::net::{self, TcpListener, TcpStream, UdpSocket};
use gobare::runtime::{GoroutineInfo, State, WaitReason};
use gobare::time::{Duration, sleep};
use gobare::{Builder, go, println, runtime};

const MAIN_ID: u64 = 1;

#[gobare::main]
fn main() -> net::Result<()> {
    let is_asked = |word| runtime::boot_args().split(' ').any(|given| given == word);
    if is_asked("peak") {
        use_all_memory();
    }
    let (listener, socket) = (
        TcpListener::bind("0.0.0.0:7")?,
        UdpSocket::bind("0.0.0.0:7")?,
    );
    if is_asked("watch") {
        go(announce_a_parked_reader);
    }
    if is_asked("compute") {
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

fn use_all_memory() {
    let try_block = || {
        let mut block = Vec::<u8>::new();
        block.try_reserve_exact(64 << 10).ok().map(|()| block)
    };
    let mut blocks = Vec::with_capacity(runtime::mem_stats().total >> 16);
    blocks.extend(core::iter::from_fn(try_block));
    core::hint::black_box(blocks);
}

fn announce_a_parked_reader() {
    let waits = |g: &GoroutineInfo| {
        g.spawned_at.file() == file!()
            && g.state == State::Waiting(WaitReason::Io)
            && g.id != MAIN_ID
    };
    // The other one waits for connections.
    while runtime::goroutines().into_iter().filter(waits).count() < 2 {
        sleep(Duration::from_millis(1));
    }
    println!("a reader has parked");
}

fn echo(stream: &TcpStream) -> net::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    while let count @ 1.. = stream.read(&mut buffer)? {
        stream.write_all(&buffer[..count])?;
    }
    Ok(())
}
