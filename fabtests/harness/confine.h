/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Namespaces and seccomp for one rank. ft_unshare and ft_deny skip the test if this host does not
 * allow them.
 */
#ifndef FT_CONFINE_H
#define FT_CONFINE_H

#include "harness/harness.h"

/* Enters new namespaces, under a new user namespace. */
void ft_unshare(int namespaces);
/* Runs ip(8) with these words. The test fails if the command does. */
void ft_ip(const char *format, ...) FT_PRINTF(1);
/*
 * Collective: waits until every link that has a carrier also runs. The kernel starts a link some
 * time after ip(8) has returned, and an ARP packet that is lost before then costs a second.
 */
void ft_await_links(void);
/* From now on, seccomp fails this system call. */
void ft_deny(long number, int err);

#endif
