/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tests of direct RMA share. Rank 0 is the initiator, and rank 1 the target. */
#ifndef API_DIRECT_COMMON_H
#define API_DIRECT_COMMON_H

#include <stdlib.h>

#include "harness/xfer.h"

#define RMA_ORDERS (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)

enum { DIRECT_ON = FT_SHM | FT_RC, OTHER_KEY = KEY + 1, WORD = sizeof(uint64_t) };

struct marks {
	atomic_uint entered, closing, closed, done;
	_Atomic uint64_t frozen_ns; /* what the provider's clock shows; 0 while it runs */
};

#define board ((struct marks *)ft_shared())

/* The two ranks are connected, and nothing but the test makes progress. */
struct ft_node *start_direct(uint64_t order, struct ft_setup setup);
#define START(order) start_direct(order, (struct ft_setup){ 0 })

bool needs_grants(void);
/* These skip the test if the need is not met. */
void need_cma(void);
void need_two_cpus(void);

/* Collective. Where a region must be used once while its target polls, does that. */
void first_use(struct ft_node *node, uint64_t key);
/* Collective. xfer_window, and its first use. */
char *window(struct ft_node *node, size_t len);

/* Collective. The target is stopped from the first of these to the second. */
void stop_target(void);
void resume_target(void);

uint64_t direct_ops(struct ft_node *node);
uint64_t direct_bytes(struct ft_node *node);
void expect_direct(struct ft_node *node, uint64_t ops);

/*
 * Collective. Makes rank 0 take the target for polling until its own next poll, so that its short
 * reads and writes go in frames: a write with CQ data always does.
 */
void lure_into_frames(struct ft_node *node);
/*
 * Collective. Makes rank 0 take the target for polling until thaw_clock, on a cold link too: the
 * target polls steadily by a clock that both share, which then stands still.
 */
void freeze_clock(struct ft_node *node);
void thaw_clock(void);

#endif
