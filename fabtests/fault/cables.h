/* SPDX-License-Identifier: BSD-2-Clause */
/* Two hosts with several cables between them. Cable N joins 198.18.N.1 and 198.18.N.2. */
#ifndef FAULT_CABLES_H
#define FAULT_CABLES_H

#include "harness/xfer.h"

#define HUGE (16 * FT_MIB)

/* Collective: makes the hosts, joins ranks 0 and 1, and sets FI_ZRNDV_IFACE to `choice`. */
void fault_make_cables(int count, const char *choice);
/* These two apply to what this rank sends on the cable. */
void fault_limit_rate(int cable, int megabits);
void fault_silence_cable(int cable);

/* Collective: ft_start, and a message, after which so many bulk rails are up. */
struct ft_node *fault_start_with_rails(uint64_t bulk_rails, const struct ft_setup *setup);
/* Collective: sends a message from rank 0, which learns the percentage that bulk rails carried. */
uint64_t fault_bulk_percentage(struct ft_node *node, size_t len);

#endif
