//! Reads memory that the program may have unmapped. The kernel does the reading, so nothing faults.

use std::io;

/// Fills `buffer` from `address`. The error is `EFAULT` when any of it cannot be read.
pub fn read(address: usize, buffer: &mut [u8]) -> io::Result<()> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: the kernel writes only to `buffer`, and checks `address` itself.
    match usize::try_from(unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) }) {
        Ok(bytes) if bytes == buffer.len() => Ok(()),
        Ok(_) => Err(io::Error::from_raw_os_error(libc::EFAULT)),
        Err(_) => Err(io::Error::last_os_error()),
    }
}

/// Whether some page of the range is certainly not mapped.
pub fn is_unmapped(address: usize, bytes: usize) -> bool {
    // SAFETY: an asynchronous `msync` only checks the range. As a bare system call it is no cancellation point.
    let failed = unsafe {
        let in_page = address % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::syscall(libc::SYS_msync, address - in_page, in_page + bytes, libc::MS_ASYNC) != 0
    };
    failed && io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM)
}
