/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A job is one operation between two nodes, together with the receive or the memory regions that it
 * needs. Its `near` side is the initiator's, and its `far` side the target's. Each side must
 * complete exactly once. Its bytes are checked then, and its buffer is freed at once, so that a
 * sanitizer reports any later access by the provider.
 */
#ifndef ZRNDV_TEST_RIG_JOB_H
#define ZRNDV_TEST_RIG_JOB_H

#include "rig/buffer.h"
#include "rig/node.h"

enum job_kind {
	JOB_SEND,
	JOB_MULTI_RECV, /* a send into a multi-receive buffer */
	JOB_WRITE,
	JOB_READ,
	JOB_SWAP, /* a fetching atomic */
	JOB_KINDS
};

/* How strictly completions are checked. A test lowers it once it has injected a fault. */
enum trust {
	TRUST_SOUND,  /* no error, other than the one that the job asks for */
	TRUST_FAULTY, /* any error, but a success has the right bytes */
	TRUST_BROKEN, /* the peer may have lied: only lengths are checked */
};

extern enum trust job_trust;

/* One end of a job. Its address is the context of the operation or the receive. */
struct side {
	struct job *job; /* NULL for a multi-receive buffer */
	struct node *node;
	enum { SIDE_IDLE, SIDE_PEEKING, SIDE_CLAIMED, SIDE_POSTED, SIDE_ENDED } state;
	int err;
	struct buffer buffer;
};

struct job_plan {
	enum job_kind kind;
	size_t len;
	ssize_t spare;	/* room in the receive beyond the message; negative cuts it short */
	uint64_t flags; /* of the operation */
	size_t extra_iovs, extra_far_iovs;
	bool directed, wrong_key;
};

struct job {
	struct job_plan plan;
	uint64_t id;
	struct side near, far;
	struct fid_mr *region[ZRNDV_IOV_MAX];
	bool revoked, cancelled, discards, was_written;
};

enum { JOBS_MAX = 256 };

extern struct job jobs[JOBS_MAX];
extern size_t job_count;

struct job *job_new(struct node *from, struct node *to, struct job_plan plan);

/* Each of these does nothing if it does not apply to the job, or no longer. */
void job_start(struct job *job);
void job_receive(struct job *job);
/* If the message has come, claims it for job_receive, or discards it. */
void job_peek(struct job *job, bool discard);
/* Closes the regions, whatever is going on in them. */
void job_revoke(struct job *job);
/* Cancels the operation, which must end at once. Its message may then never come. */
void job_cancel(struct job *job);

/* job_receive on every job. */
void jobs_receive(void);
/* Makes progress once, and more often while there are completions. */
void jobs_poll(struct node *node);
/* Whether the node awaits no completion. */
bool jobs_ended(const struct node *node);
void jobs_cancel(struct node *node);
/* Closes the node in the midst of its jobs, and frees their buffers. */
void jobs_close(struct node *node);
/* Every node has been closed. */
void jobs_forget(void);

#endif
