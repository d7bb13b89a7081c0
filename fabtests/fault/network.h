/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Hosts for the fault tests, each a network namespace that the test has made, and the network
 * faults that a test can cause between them.
 */
#ifndef FAULT_NETWORK_H
#define FAULT_NETWORK_H

#include "harness/harness.h"

/* Collective: gives each rank a network of its own, with only its loopback up. */
void fault_make_hosts(void);
/* The same, with a veth pair named `cable` between ranks 0 (192.0.2.1) and 1 (192.0.2.2). */
void fault_make_two_hosts(void);

/* While `drop` is set, packets that this rank sends on the veth pair are silently lost. */
void fault_drop_packets(bool drop);
/* Ends each connection of this process behind zrndv's back, as `ss -K` would. Counts them. */
size_t fault_reset_connections(void);

/* A replacement for accept4 (see ft_hook) that leaves connections in the listen backlog. */
int fault_accept_nothing(void);

#endif
