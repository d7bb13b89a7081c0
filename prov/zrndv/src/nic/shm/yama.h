/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Letting local peers use CMA on this process under the Yama security module.
 *
 * With ptrace_scope 1, CMA reaches only a process's descendants, unless the target names a ptracer
 * (PR_SET_PTRACER): that one process and its descendants may then reach it too. We name the peer
 * or, once there are several, the launcher that started them. We never name everyone.
 */
#ifndef ZRNDV_NIC_SHM_YAMA_H
#define ZRNDV_NIC_SHM_YAMA_H

#include "base/base.h"

/* The setting in force; 0 also where there is no Yama. */
int zrndv_yama_scope(void);

/* The address of a word that is 1 once this process has named a ptracer. Peers read it by CMA. */
uint64_t zrndv_yama_flag(void);

/*
 * Lets process `pid` reach our memory, if it seems unable to. `flag` is its zrndv_yama_flag.
 * Returns 1 for a grant, which zrndv_yama_revoke must undo; 0 if none is needed; or a negative
 * error.
 */
int zrndv_yama_grant(pid_t pid, uint64_t flag);
void zrndv_yama_revoke(void);

#endif
