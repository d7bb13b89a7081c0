/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Yama's ptrace_scope 1 lets CMA reach only descendants, unless the target names
 * one process, whose descendants may then reach it too. We name the peer or, once
 * there are several, the launcher that started them; never everyone.
 */
#ifndef ZRNDV_NIC_SHM_YAMA_H
#define ZRNDV_NIC_SHM_YAMA_H

#include "base/base.h"

/* The setting in force; 0 also where there is no Yama. */
int zrndv_yama_scope(void);

/* The address of a word that is 1 once this process has had to name another. */
uint64_t zrndv_yama_flag(void);

/*
 * Lets in the peer whose flag is at `flag`, if it needs that. 1 if it did, and is
 * to be undone by zrndv_yama_revoke; 0 if there is no need; else a negative error.
 */
int zrndv_yama_grant(pid_t pid, uint64_t flag);
void zrndv_yama_revoke(void);

#endif
