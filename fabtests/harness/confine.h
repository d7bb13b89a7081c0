/* SPDX-License-Identifier: BSD-2-Clause */
/* Namespaces and seccomp for one rank. Each call skips the test if this host does not allow it. */
#ifndef FT_CONFINE_H
#define FT_CONFINE_H

#include "harness/harness.h"

/* Enters new namespaces, under a new user namespace. */
void ft_unshare(int namespaces);
/* Runs ip(8) with these words. */
void ft_ip(const char *format, ...) FT_PRINTF(1);
/* From now on, seccomp fails this system call. */
void ft_deny(long number, int err);

#endif
