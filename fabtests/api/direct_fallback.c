/* SPDX-License-Identifier: BSD-2-Clause */
/* Direct moves that fail, and leave the rest of their bytes to frames. */
#include <sys/syscall.h>

#include "api/direct_common.h"
#include "harness/confine.h"
#include "harness/hook.h"

enum { LANDED = 40 };

/* The first move stops early, and the target clears what came. The kernel refuses all others. */
static ssize_t write_part(pid_t pid, const struct iovec *local, unsigned long local_count,
			  const struct iovec *remote, unsigned long remote_count, unsigned long how)
{
	static char zeros[LANDED];

	if (!board->entered++)
		return process_vm_writev(pid, &(struct iovec){ zeros, LANDED }, 1, remote, 1, how);
	errno = EFAULT;
	return -1;
}

FT_TEST(direct, frames_skip_what_was_stored, .on = FT_SHM)
{
	struct ft_node *node = (need_cma(), START(0));
	char *buf = window(node, LARGE), zeros[LANDED] = { 0 };

	FT_TRUE(ft_hook("process_vm_writev", write_part));
	for (int lured = 0; lured < 2; lured++) {
		EACH_CLASS(len) {
			struct xfer *write;

			board->entered = 0;
			if (lured)
				lure_into_frames(node);
			stop_target();
			write = WRITE(node, .len = len, .key = KEY, .seed = len);
			if (ft_is(0))
				FT_UNTIL(board->entered);
			resume_target();
			DONE(write);
			ft_barrier();
			if (ft_is(1)) {
				FT_TRUE(!memcmp(buf, zeros, LANDED));
				FT_AT(ft_check_pattern(buf + LANDED, len - LANDED, len, LANDED));
				memset(buf, FT_BLANK, len);
			}
			ft_barrier();
		}
	}
	FT_TRUE(ft_is(1) || ft_event(node, "direct_failed"));
}

FT_TEST(direct, denied_later, .on = FT_SHM)
{
	struct ft_node *node = (need_cma(), START(0));

	window(node, LARGE);
	DONE(WRITE(node, .len = LARGE, .key = KEY));
	expect_direct(node, 1);
	ft_barrier();
	ft_deny(SYS_process_vm_readv, EPERM);
	ft_deny(SYS_process_vm_writev, EPERM);
	EACH_CLASS(len) {
		DONE(WRITE(node, .len = len, .key = KEY, .seed = len));
		READ_AS(READ(node, .len = len, .key = KEY), len);
	}
}
