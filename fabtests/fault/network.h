/* SPDX-License-Identifier: BSD-2-Clause */
/* Hosts that are network namespaces of the test's own, and what can befall their connections. */
#ifndef FAULT_NETWORK_H
#define FAULT_NETWORK_H

#include "harness/harness.h"

/* Collective: gives each rank a network of its own, with only its loopback up. */
void fault_make_hosts(void);
/* The same, and a cable between ranks 0 and 1, whose ends are 192.0.2.1 and 192.0.2.2. */
void fault_make_two_hosts(void);

/* From now on, or no longer, all that this rank sends on the cable vanishes without a word. */
void fault_drop_packets(bool drop);
/* Ends each connection of this process behind zrndv's back, as `ss -K` would. Counts them. */
size_t fault_reset_connections(void);

/* Stands in for accept4, so that callers stay in the backlog. */
int fault_accept_nothing(void);

#endif
