/* SPDX-License-Identifier: BSD-2-Clause */
/* What the verbs tests share. They are skipped outside the guest of contrib/vm-run. */
#ifndef VERBS_LAB_H
#define VERBS_LAB_H

#include <stdlib.h>

#include "harness/xfer.h"

#define LAB_VERBS (FT_RC | FT_UD)

/* A rendezvous on both transports, in one segment. */
enum { LAB_LONG = (256 << 10) + 13 };

/* Declares a test that starts with a sound link. */
#define LAB_TEST(group, id, ...) \
	static void group##_##id##_body(void); \
	FT_TEST(group, id, __VA_ARGS__) \
	{ \
		lab_enter(); \
		group##_##id##_body(); \
	} \
	static void group##_##id##_body(void)

void lab_enter(void);
/* Collective: does harm to the link with a shell command, until lab_mend or the next test. */
void lab_spoil(const char *command);
void lab_mend(void);
/* Collective: the link treats packets thus in both directions, in the words of tc-netem(8). */
void lab_netem(const char *treatment);

/* Sets FI_ZRNDV_`name`, for the nodes that this rank opens from now on. */
void lab_set(const char *name, const char *value);
/* Redirects the plug-in's calls of a library function. */
void lab_hook(const char *name, void *replacement);
/* Goes on as a user who may lock this many bytes. */
void lab_drop_root(size_t memlock);

/* What a file of sysfs holds. */
uint64_t lab_number(const char *path);

/* Private memory with no page yet, between holes, so that it is a mapping of its own. */
char *lab_map(size_t len);

/* Collective: rank `from` fills its buffer with a new pattern; the other of 0 and 1 gets it. */
void lab_move(struct ft_node *node, int from, void *buf, size_t len);
#define MOVE(node, from, buf, len) FT_AT(lab_move(node, from, buf, len))
/* Collective: messages of all protocols go both ways at once, and must arrive in order. */
void lab_stream(struct ft_node *node, size_t count);
#define STREAM(node, count) FT_AT(lab_stream(node, count))

/* Collective: the event's count over all ranks. */
uint64_t lab_total(struct ft_node *node, const char *event);

/* The count of segments that this rank got without a copy. */
static inline uint64_t lab_gets(struct ft_node *node)
{
	return ft_event(node, ft_opt.transport == FT_RC ? "rdma_read" : "ud_zcopy");
}

static inline uint64_t lab_bytes(struct ft_node *node, const char *protocol)
{
	return ft_path_bytes(node, ft_opt.transport_name, protocol);
}

#endif
