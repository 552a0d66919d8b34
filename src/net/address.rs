//! The ways to write a socket's address.

use core::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

use super::{Error, Result};

/// An address and a port: `"10.0.2.2:80"`, `([10, 0, 2, 2], 80)` or one of `core::net`'s types.
/// Host names are not looked up.
pub trait ToSocketAddr {
    /// The address, or [`Error::InvalidInput`].
    fn to_socket_addr(&self) -> Result<SocketAddr>;
}

macro_rules! by_conversion {
    ($($type:ty),*) => {$(
        impl ToSocketAddr for $type {
            fn to_socket_addr(&self) -> Result<SocketAddr> {
                Ok((*self).into())
            }
        }
    )*};
}

by_conversion!(
    SocketAddr,
    SocketAddrV4,
    (IpAddr, u16),
    (Ipv4Addr, u16),
    ([u8; 4], u16)
);

impl ToSocketAddr for str {
    fn to_socket_addr(&self) -> Result<SocketAddr> {
        let expected = Error::InvalidInput("a socket address is written like 10.0.2.2:80");
        self.parse().map_err(|_| expected)
    }
}

impl ToSocketAddr for alloc::string::String {
    fn to_socket_addr(&self) -> Result<SocketAddr> {
        self.as_str().to_socket_addr()
    }
}

impl ToSocketAddr for (&str, u16) {
    fn to_socket_addr(&self) -> Result<SocketAddr> {
        let expected = Error::InvalidInput("an address is written like 10.0.2.2");
        Ok(SocketAddr::new(
            self.0.parse().map_err(|_| expected)?,
            self.1,
        ))
    }
}

impl<T: ToSocketAddr + ?Sized> ToSocketAddr for &T {
    fn to_socket_addr(&self) -> Result<SocketAddr> {
        (**self).to_socket_addr()
    }
}

pub(super) fn ipv4(address: impl ToSocketAddr) -> Result<SocketAddrV4> {
    match address.to_socket_addr()? {
        SocketAddr::V4(address) => Ok(address),
        SocketAddr::V6(_) => Err(Error::InvalidInput("IPv6 is not supported")),
    }
}

/// As [`ipv4`], but refuses the unspecified address and port 0.
pub(super) fn destination(address: impl ToSocketAddr) -> Result<SocketAddrV4> {
    let address = ipv4(address)?;
    if address.ip().is_unspecified() || address.port() == 0 {
        return Err(Error::InvalidInput("a peer's address and port cannot be 0"));
    }
    Ok(address)
}
