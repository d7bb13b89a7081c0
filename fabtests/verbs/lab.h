/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Helpers of the verbs tests, which run in the lab: the guest of contrib/vm-run, with a Soft-RoCE
 * device on each end of one veth link. Elsewhere they are skipped. Every rank must call a function
 * that is marked "collective".
 */
#ifndef VERBS_LAB_H
#define VERBS_LAB_H

#include <stdlib.h>

#include "harness/rma.h"
#include "harness/xfer.h"

#define LAB_VERBS (FT_RC | FT_UD)

/* A length that goes by rendezvous on both transports, in one segment. */
enum { LAB_LONG = (256 << 10) + 13 };

/* Declares a test that runs only in the lab, and starts with the veth link in good order. */
#define LAB_TEST(group, id, ...) \
	static void group##_##id##_body(void); \
	FT_TEST(group, id, __VA_ARGS__) \
	{ \
		lab_enter(); \
		group##_##id##_body(); \
	} \
	static void group##_##id##_body(void)

void lab_enter(void);
/*
 * Collective: impairs the veth link with a shell command, until lab_restore or the next test. The
 * test fails if the command does.
 */
void lab_impair(const char *command);
void lab_restore(void);
/* Collective: applies these options of tc-netem(8) to both directions of the veth link. */
void lab_netem(const char *netem_options);

/* Collective: the ports keep their MTU, but rank 0's IP packets vanish from this power of two up.
 */
void lab_drop_from(unsigned int size);
/* Collective: has rxe1 report that its GID table has changed, and leaves the table as it was. */
void lab_raise_gid_event(void);

/* Sets FI_ZRNDV_`name`, for the nodes that this rank opens from now on. */
void lab_set(const char *name, const char *value);
/* Redirects the plug-in's calls of a library function. */
void lab_hook(const char *name, void *replacement);
/* Continues as an unprivileged user who may lock this many bytes. */
void lab_drop_root(size_t memlock);

/* The number in a file of sysfs. */
uint64_t lab_number(const char *path);
/* One of Soft-RoCE's hw_counters, summed over both devices. */
uint64_t lab_device_count(const char *name);

/* Private memory with no page yet, between holes, so that it is a mapping of its own. */
char *lab_map(size_t len);

/* Collective: sends a new pattern between ranks 0 and 1, from `from`'s `buf` to the other's. */
void lab_move(struct ft_node *node, int from, void *buf, size_t len);
#define MOVE(node, from, buf, len) FT_AT(lab_move(node, from, buf, len))
/* Collective: messages of all protocols go both ways at once, and must arrive in order. */
void lab_stream(struct ft_node *node, size_t count);
#define STREAM(node, count) FT_AT(lab_stream(node, count))

/* Collective: the event's count over all ranks. */
uint64_t lab_total(struct ft_node *node, const char *event);

/* ft_start, for a test of the target's part in a read or a write. */
static inline struct ft_node *lab_start_by_frames(const struct ft_setup *setup)
{
	ft_rma_by_frames();
	return ft_start(setup);
}

/* The count of segments that this rank got without a copy. */
static inline uint64_t lab_gets(struct ft_node *node)
{
	return ft_event(node, ft_opt.transport == FT_RC ? "rdma_read" : "ud_zcopy");
}

static inline uint64_t lab_bytes(struct ft_node *node, const char *protocol)
{
	return ft_path_bytes(node, ft_opt.transport_name, protocol);
}

/* Collective: sends a new pattern from rank 0 to rank 1, with a descriptor at both ends. */
void lab_move_with_descriptor(struct ft_node *node, char *buf, void *desc, uint64_t seed);

#endif
