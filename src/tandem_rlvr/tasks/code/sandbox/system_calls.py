"""The seccomp filter. What is not listed fails, so a call that a newer kernel adds does too."""

import errno
import fcntl
import mmap
import os
import socket
import tempfile
import termios
from functools import cache

from tandem_rlvr.core.errors import TandemError

ALLOWED = """
    read write readv writev pread64 pwrite64 lseek close close_range dup dup2 dup3 pipe pipe2 fsync ftruncate
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64 getcwd chdir
    unlink unlinkat rename renameat brk munmap mremap mprotect madvise
    futex rseq set_robust_list set_tid_address sched_yield sched_getaffinity exit exit_group restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack setitimer getitimer alarm pause
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times getrusage getrlimit
    getpid gettid getuid geteuid getgid getegid uname sysinfo getrandom
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait sendto recvfrom getsockname
""".split()  # noqa: SIM905
CLONE_THREAD, SOCKET_TYPE = 0x10000, 0xF
# Not F_SETOWN, which would send signals to another process.
FILE_CONTROLS = (fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC, fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL)


@cache
def compiled_filter() -> bytes:
    try:
        import pyseccomp as seccomp
    except (RuntimeError, OSError) as error:
        raise TandemError(f"Judging code needs libseccomp ({error}). Run: sudo apt-get install libseccomp2") from error

    def equal(position: int, value: int, mask: int = (1 << 32) - 1) -> "seccomp.Arg":
        return seccomp.Arg(position, seccomp.MASKED_EQ, mask, value)

    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    rules.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.ERRNO(errno.EPERM))
    rules.set_attr(seccomp.Attr.CTL_OPTIMIZE, 2)  # as a tree, which the kernel loads sooner
    allowed = [
        *((name,) for name in ALLOWED),
        ("clone", equal(0, CLONE_THREAD, CLONE_THREAD)),
        ("socketpair", equal(0, socket.AF_UNIX), equal(1, socket.SOCK_STREAM, SOCKET_TYPE)),  # asyncio's own
        ("prlimit64", equal(0, 0), seccomp.Arg(2, seccomp.EQ, 0)),
        # Shared anonymous memory outlives its mapping, and so escapes the limit.
        *(("mmap", equal(3, 0, flag)) for flag in (mmap.MAP_SHARED, mmap.MAP_ANONYMOUS)),
        *(("fcntl", equal(1, control)) for control in FILE_CONTROLS),
        *(("ioctl", equal(1, request)) for request in (termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO)),
        # Before Linux 6.2, Landlock lets a file that is opened for reading be truncated.
        *(
            (name, equal(position, value, mask))
            for name, position in (("open", 1), ("openat", 2))
            for value, mask in ((0, os.O_TRUNC), (os.O_WRONLY, os.O_ACCMODE), (os.O_RDWR, os.O_ACCMODE))
        ),
    ]
    for name, *conditions in allowed:
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:  # an older libseccomp lacks the newest
            rules.add_rule(seccomp.ALLOW, name, *conditions)
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), 435)  # clone3, whose flags a filter cannot read; libc then uses clone
    # Contest programs often ask for a larger stack. They are told that it worked.
    rules.add_rule(seccomp.ERRNO(0), "prlimit64", seccomp.Arg(2, seccomp.NE, 0))
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
