/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A NIC that joins two nodes in this process, and takes one step in each poll. It obeys every
 * injected fault, demands a registration for each get and put, and checks that the protocols keep
 * the contract of nic/nic.h.
 */
#ifndef ZRNDV_TEST_RIG_FAKE_H
#define ZRNDV_TEST_RIG_FAKE_H

#include "rig/node.h"

/* The statistics count it as this transport, whose real NIC the rig never opens. */
#define FAKE_TRANSPORT ZRNDV_UD
/* With no other transport allowed, a node cannot reach a lost peer again. */
#define FAKE_ONLY "self"

enum fake_style {
	FAKE_MEMORY, /* like shm: gets and puts end at once, and `auto` is copy */
	FAKE_STREAM, /* like TCP: borrows payloads, and delivers them in parts */
	FAKE_RDMA,   /* like RC: gets and puts end in a later poll, and `auto` is get */
	FAKE_STYLES
};

enum { FAKE_SEGMENT = 6000, FAKE_ROOM = 8 };

struct fake_frame {
	TAILQ_ENTRY(fake_frame) entry;
	_Alignas(8) char header[ZRNDV_HEADER_MAX];
	size_t header_len, len;
	char *payload;
};

struct fake_link {
	struct zrndv_link link;
	enum fake_style style;
	struct fake_link *other; /* NULL once it has closed */
	TAILQ_ENTRY(fake_link) entry;

	TAILQ_HEAD(fake_frames, fake_frame) inbox;
	size_t frames, room;
	size_t scattered; /* of the first frame, if it has begun */
	bool begun, malformed, finished, was_full;

	TAILQ_HEAD(, fake_work) works;
	LIST_HEAD(, fake_registration) registered;
	uint64_t registrations;
	uint64_t frame_time,
		move_time;	      /* what a long frame, and a get or a put, add to the clock */
	unsigned int slowness, polls; /* if not 0, it takes a step in only one of so many polls */
	size_t most_works;	      /* that were pending at once */
	size_t bytes_moved;	      /* by this end, in frames, gets and puts */
};

void fake_join(struct node *a, struct node *b, enum fake_style style);
/* Gives two joined nodes a further rail, and returns the first node's end of it. */
struct fake_link *fake_add_rail(struct node *a, struct node *b, enum fake_style style);
/* Closes this end of a bulk rail, as the connection manager does once it has failed. */
void fake_lose_rail(struct fake_link *link);
/* The link on which the node hears the other, or NULL if it has closed. */
struct fake_link *fake_link(struct node *node, const struct node *other);
/* Whether the node's NIC has nothing to do. */
bool fake_is_quiet(struct node *node);

/* Adds a frame with a payload of zeros to those that the link has yet to deliver. */
struct fake_frame *fake_frame_add(struct fake_link *link, const void *header, size_t header_len,
				  size_t len);
void fake_frame_drop(struct fake_link *link, struct fake_frame *frame);

/* Between fake.c and fake_bulk.c. */

static inline struct fake_link *fake_link_of(struct zrndv_link *link)
{
	return zrndv_container(link, struct fake_link, link);
}

void fake_borrow(struct fake_link *link, struct zrndv_span span, struct zrndv_nic_work *work);
/* Ends the oldest work. */
void fake_work(struct fake_link *link);
void fake_abort(struct zrndv_link *link, struct zrndv_nic_work *work);
int fake_prepare(struct zrndv_link *link, const struct zrndv_span *span, unsigned int access,
		 struct zrndv_memh *buffer, struct zrndv_rkey *remote);
bool fake_revoke(struct zrndv_link *link, struct zrndv_memh *buffer);
void fake_release(struct zrndv_link *link, struct zrndv_memh *buffer);
int fake_get(struct zrndv_link *link, struct zrndv_memh *buffer, const struct zrndv_span *span,
	     const struct zrndv_rkey *remote, struct zrndv_nic_work *work);
int fake_put(struct zrndv_link *link, struct zrndv_memh *buffer, const struct zrndv_span *span,
	     const struct zrndv_rkey *remote, struct zrndv_nic_work *work);

#endif
