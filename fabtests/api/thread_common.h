/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tests of threads share. */
#ifndef FT_API_THREAD_COMMON_H
#define FT_API_THREAD_COMMON_H

#include <pthread.h>
#include <stdlib.h>

#include "harness/xfer.h"

/* The keys of the regions, beside KEY, which xfer_window gives to the one for reads and writes. */
enum { KEY_SUM = KEY + 1, KEY_PASSING, KEY_WIDE_SUM };

static inline int other_rank(void)
{
	return (ft_rank + 1) % ft_ranks;
}

static inline size_t rounds(void)
{
	return ft_scale(150, 30);
}

/* Control calls may come from any thread at any level. */
static inline void make_control_calls(struct ft_node *node)
{
	struct ft_name name = ft_name_of(node);
	struct fid_mr *mr;
	fi_addr_t addr;

	name.bytes[TOKEN_AT]++;
	addr = ft_insert(node, &name);
	FT_OK(fi_mr_reg(node->domain, &name, sizeof(name), REMOTE_ACCESS, 0, KEY_PASSING, 0, &mr,
			NULL));
	FT_OK(fi_av_lookup(node->av, addr, name.bytes, &name.len));
	FT_OK(fi_close(&mr->fid));
	FT_OK(fi_av_remove(node->av, &addr, 1, 0));
	ft_sleep(0.0002);
}

#endif
