/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The traffic that is in flight when a test causes a fault. In a round, each of two peers posts
 * FAULT_ITEMS operations to the other: every kind, by eager and by rendezvous.
 */
#ifndef FAULT_TRAFFIC_H
#define FAULT_TRAFFIC_H

#include "fault/process.h"

#define FAULT_SMALL ((size_t)3000)
#define FAULT_LARGE (600 * FT_KIB + 13) /* a rendezvous of several segments */

enum { FAULT_ITEMS = 14 };

struct fault_item {
	struct ft_op op;
	char *buf;
};

struct fault_round {
	struct ft_node *node;
	fi_addr_t peer;
	uint64_t number;     /* the same on both sides */
	bool undirected;     /* receives take any source */
	bool unchecked;	     /* the peer may send any bytes */
	unsigned int errors; /* after fault_round_finish */
	int err;	     /* the last of them, and its text */
	char error[FT_ERROR_MAX];
	struct fault_item item[FAULT_ITEMS];
};

/* Settings under which rounds use every protocol. Call it before opening a node. */
void fault_settings(void);
/* ft_start with those settings, and with the region that the peers' rounds read and write. */
struct ft_node *fault_start(const struct ft_setup *setup);
/* The same for ft_open, and for fault_open. */
struct ft_node *fault_prepare(const struct ft_setup *setup);
struct ft_node *fault_serve(int slot, const struct ft_setup *setup);

/* A call that refuses an operation counts as its error, unless it is for want of memory. */
void fault_round_post(struct fault_round *round);
bool fault_round_sent(const struct fault_round *round);
bool fault_round_ended(const struct fault_round *round);
/* Cancels the receives that have not ended. */
void fault_round_cancel(struct fault_round *round);
/* Waits for every operation. Each must have the right bytes, or an error with a text. */
unsigned int fault_round_finish(struct fault_round *round);

/* A whole round, which must succeed. */
void fault_exchange(struct ft_node *node, fi_addr_t peer, uint64_t number);
/* Both eager messages and rendezvous went over the transport under test. */
void fault_expect_paths(struct ft_node *node);

/* One tagged message whose pattern is named by its tag, from start to checked end. */
void fault_send(struct ft_node *node, fi_addr_t peer, size_t len, uint64_t tag);
void fault_receive(struct ft_node *node, fi_addr_t peer, size_t len, uint64_t tag);
/* Each side sends the other a short message, so that they are connected. */
void fault_connect(struct ft_node *node, fi_addr_t peer);

#endif
