package main

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"syscall"
	"unsafe"
)

// startNetwork loads the card's modules, which are named in order, and gives it the address that
// QEMU forwards ports to.
func startNetwork() {
	modules, err := filepath.Glob("/*.ko")
	check(err)
	for _, module := range modules {
		image, err := os.ReadFile(module)
		check(err)
		var noOptions byte
		_, _, errno := syscall.Syscall(syscall.SYS_INIT_MODULE,
			uintptr(unsafe.Pointer(&image[0])), uintptr(len(image)), uintptr(unsafe.Pointer(&noOptions)))
		checkErrno(errno)
	}
	family := binary.NativeEndian.AppendUint16(nil, syscall.AF_INET)
	configure(syscall.SIOCSIFADDR, append(family, 0, 0, 10, 0, 2, 15))
	configure(syscall.SIOCSIFFLAGS, binary.NativeEndian.AppendUint16(nil, syscall.IFF_UP))
}

func configure(request uintptr, value []byte) {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_DGRAM, 0)
	check(err)
	defer syscall.Close(socket)
	var ifreq [40]byte
	copy(ifreq[:], "eth0")
	copy(ifreq[syscall.IFNAMSIZ:], value)
	_, _, errno := syscall.Syscall(syscall.SYS_IOCTL, uintptr(socket), request, uintptr(unsafe.Pointer(&ifreq)))
	checkErrno(errno)
}

func checkErrno(errno syscall.Errno) {
	if errno != 0 {
		panic(errno)
	}
}
