/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Runs a command under a seccomp filter that denies the kernel features that zrndv can do without.
 * It answers as Linux 4.18 does, the kernel of RHEL 8, except that 4.18 does have membarrier.
 *
 *	old_kernel all|membarrier|pidfd|populate|uffd|rto-max COMMAND...
 */
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { FIRST_CALL_OF_LINUX_5 = 424, SKIP = 77 };

/* The call fails with `error` if the low word of that argument passes the test against `value`. */
static const struct denial {
	const char *name;
	unsigned call_test, call, arg, arg_test, value, error;
} denials[] = {
	{ "membarrier", BPF_JEQ, SYS_membarrier, 0, BPF_JGE, 0, ENOSYS },
	{ "pidfd", BPF_JGE, FIRST_CALL_OF_LINUX_5, 0, BPF_JGE, 0, ENOSYS },
	/* MADV_COLD is the first advice that came later. */
	{ "populate", BPF_JEQ, SYS_madvise, 2, BPF_JGE, 20, EINVAL },
	/* UFFD_USER_MODE_ONLY */
	{ "uffd", BPF_JEQ, SYS_userfaultfd, 0, BPF_JSET, 1, EINVAL },
	/* TCP_RTO_MAX_MS */
	{ "rto-max", BPF_JEQ, SYS_setsockopt, 2, BPF_JEQ, 44, ENOPROTOOPT },
};

static void deny(const struct denial *denial)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | denial->call_test | BPF_K, denial->call, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
			 offsetof(struct seccomp_data, args) + denial->arg * sizeof(__u64)),
		BPF_JUMP(BPF_JMP | denial->arg_test | BPF_K, denial->value, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | denial->error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(code) / sizeof(*code), code };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		err(SKIP, "seccomp filters cannot be used here");
}

int main(int argc, char **argv)
{
	int denied = 0;

	for (size_t i = 0; argc > 2 && i < sizeof(denials) / sizeof(*denials); i++) {
		if (!strcmp(argv[1], "all") || !strcmp(argv[1], denials[i].name)) {
			deny(&denials[i]);
			denied++;
		}
	}
	if (!denied)
		errx(2, "usage: old_kernel all|membarrier|pidfd|populate|uffd|rto-max COMMAND...");
	execvp(argv[2], argv + 2);
	err(127, "%s", argv[2]);
}
