/* SPDX-License-Identifier: BSD-2-Clause */
/* The self transport (nic/self/self.c), which must deliver even when it cannot allocate a frame. */
#include "pair.h"

TestSuite(self, .init = rig_watchdog);

Test(self, delivers_while_no_allocation_succeeds)
{
	struct node *node = node_open((struct node_plan){ .transports = "self" });
	fi_addr_t self = node_address(node, node);
	static char sent[EAGER], got[EAGER];

	/* The first round connects, and fills the pool of requests. */
	for (int round = 1; round <= 2; round++) {
		struct fi_cq_err_entry entry;
		unsigned int completions = 0;

		memset(sent, round, sizeof(sent));
		MUST(fi_recv(node->ep, got, sizeof(got), NULL, FI_ADDR_UNSPEC, NULL));
		MUST(fi_send(node->ep, sent, sizeof(sent), NULL, self, NULL));
		for (int poll = 0; poll < 1000 && completions < 2; poll++)
			completions += node_read(node, &entry) && !entry.err;
		cr_assert_eq(completions, 2);
		cr_assert_arr_eq(got, sent, sizeof(sent));
		if (round == 1)
			fault_plan(FAULT_MEMORY, 0, FAULT_FOREVER);
	}
	cr_assert_gt(fault_count(FAULT_MEMORY), 0);
	cr_assert_eq(node->inner->stats.path[ZRNDV_SELF][ZRNDV_EAGER].bytes, 4 * sizeof(sent));
	faults_clear();
	node_close(node);
}
