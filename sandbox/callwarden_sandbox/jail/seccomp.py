"""The system calls that jailed code may make, as a Kafel policy. nsjail applies it before any tool code."""

import errno
import platform

# clone with namespace flags and mount are here for the template. A worker has no capabilities and may
# make no user namespace, so for tool code both fail.
_ALLOWED = """
accept accept4 bind brk capget capset chdir clock_getres clock_gettime clock_nanosleep clone close connect
copy_file_range dup dup3 epoll_create1 epoll_ctl epoll_pwait eventfd2 execve execveat exit exit_group
faccessat fadvise64 fallocate fchdir fchmod fchmodat fchown fchownat fcntl fdatasync fgetxattr flistxattr
flock fstatfs fsync ftruncate futex get_robust_list getcpu getcwd getdents64 getegid geteuid getgid getgroups
getitimer getpeername getpgid getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage
getsid getsockname getsockopt gettid gettimeofday getuid getxattr ioctl kill lgetxattr linkat listen listxattr
llistxattr lseek madvise membarrier mincore mkdirat mknodat mlock mmap mount mprotect mremap msync munlock
munmap nanosleep newfstat newfstatat newuname openat pipe2 ppoll prctl pread64 preadv preadv2 prlimit64
pselect6 pwrite64 pwritev pwritev2 read readahead readlinkat readv recvfrom recvmmsg recvmsg renameat
renameat2 restart_syscall rseq rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn
rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sched_get_priority_max sched_get_priority_min
sched_getaffinity sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setparam
sched_setscheduler sched_yield sendfile64 sendmmsg sendmsg sendto set_robust_list set_tid_address setgid
setitimer setpgid setpriority setregid setresgid setresuid setreuid setrlimit setsid setsockopt setuid
shutdown sigaltstack signalfd4 socketpair statfs statx symlinkat sysinfo tgkill timer_create timer_delete
timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime times tkill
truncate umask unlinkat utimensat wait4 waitid write writev
"""
_ALLOWED_ON_X86 = """
access alarm arch_prctl chmod chown creat dup2 epoll_create epoll_wait eventfd fork futimesat getdents getpgrp
lchown link mkdir mknod newlstat newstat open pause pipe poll readlink rename rmdir select symlink time unlink
utime utimes vfork
"""
_SHARED_ANONYMOUS = 0x21


def policy() -> str:
    allowed = (_ALLOWED + (_ALLOWED_ON_X86 if platform.machine() == "x86_64" else "")).split()
    # Shared memory that is not a file in scratch can be kept without being mapped, where no sample sees it.
    # Socket families other than Unix, IPv4 and IPv6 (vsock, for one) ignore network namespaces.
    # Everything else looks absent, which libraries handle better than a refusal: clone3 above all.
    return f"""
        POLICY worker {{
            ERRNO({errno.ENOMEM}) {{
                mmap {{ (flags & {_SHARED_ANONYMOUS}) == {_SHARED_ANONYMOUS} }}, memfd_create, shmget
            }},
            ERRNO({errno.EPERM}) {{ unshare, setns, ptrace, setgroups }},
            ERRNO({errno.EOPNOTSUPP}) {{ setxattr, lsetxattr, fsetxattr, removexattr, lremovexattr, fremovexattr }},
            ALLOW {{ socket {{ family == 1 || family == 2 || family == 10 }}, {", ".join(allowed)} }},
            ERRNO({errno.EAFNOSUPPORT}) {{ socket }}
        }}
        USE worker DEFAULT ERRNO({errno.ENOSYS})
    """
