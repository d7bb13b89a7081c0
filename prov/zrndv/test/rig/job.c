/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Posts the two sides of each job, reads the nodes' CQs, and checks every completion against what
 * the job asked for. See job.h.
 */
#include "rig/job.h"

#include <rdma/fi_atomic.h>

enum { POOL_SIZE = 48 << 10 };

enum trust job_trust;
struct job jobs[JOBS_MAX];
size_t job_count;

/*
 * The numbers of two patterns: the one that the operation carries, and the one that its destination
 * holds beforehand.
 */
static uint64_t sent(const struct job *job)
{
	return 2 * job->id;
}

static uint64_t found(const struct job *job)
{
	return 2 * job->id + 1;
}

static bool is_message(const struct job *job)
{
	return job->plan.kind <= JOB_MULTI_RECV;
}

static uint64_t key_of(const struct job *job, size_t i)
{
	return 1 + job->id * ZRNDV_IOV_MAX + i;
}

static void open_regions(struct job *job)
{
	struct buffer *buffer = &job->far.buffer;

	*buffer = buffer_make(job->plan.len, 1 + job->plan.extra_far_iovs, found(job));
	for (size_t i = 0; i < buffer->count; i++)
		while (fi_mr_reg(job->far.node->domain, buffer->iov[i].iov_base,
				 buffer->iov[i].iov_len, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
				 key_of(job, i), 0, &job->region[i], NULL))
			CHECK(fault_count(FAULT_MEMORY), "cannot register");
}

struct job *job_new(struct node *from, struct node *to, struct job_plan plan)
{
	struct job *job = &jobs[job_count];

	CHECK(job_count < JOBS_MAX, "too many jobs");
	if (plan.kind == JOB_SWAP || plan.flags & FI_INJECT)
		plan.len = zrndv_min(plan.len, ZRNDV_SHORT_MAX);
	plan.spare = plan.spare < -(ssize_t)plan.len ? -(ssize_t)plan.len : plan.spare;
	*job = (struct job){ .plan = plan,
			     .id = job_count++,
			     .near = { .job = job, .node = from },
			     .far = { .job = job, .node = to } };
	job->plan.wrong_key &= !is_message(job);
	if (!is_message(job))
		open_regions(job);
	return job;
}

void job_revoke(struct job *job)
{
	struct buffer *buffer = &job->far.buffer;

	if (!job->region[0] || job->near.state == SIDE_IDLE)
		return;
	for (size_t i = 0; i < buffer->count; i++)
		MUST(fi_close(&job->region[i]->fid));
	job->region[0] = NULL;
	job->revoked = job->near.state != SIDE_ENDED;
	job->was_written = buffer_holds(buffer, 0, buffer->len, sent(job));
	if (job_trust != TRUST_BROKEN && (job->plan.wrong_key || job->plan.kind == JOB_READ))
		CHECK(buffer_holds(buffer, 0, buffer->len, found(job)), "a region has changed");
	buffer_free(buffer);
}

static ssize_t post_rma(struct job *job, fi_addr_t to, uint64_t flags)
{
	const struct buffer *near = &job->near.buffer, *far = &job->far.buffer;
	struct fi_rma_iov range[ZRNDV_IOV_MAX];
	struct fi_rma_ioc elements[ZRNDV_IOV_MAX];
	struct fi_ioc result[ZRNDV_IOV_MAX], operand = { (void *)pattern(sent(job)), near->len };
	struct fi_msg_rma rma = {
		near->iov, NULL, near->count, to, range, far->count, &job->near, 0
	};
	struct fi_msg_atomic atomic = { &operand,   NULL,	1,	  to,
					elements,   far->count, FI_UINT8, FI_ATOMIC_WRITE,
					&job->near, 0 };
	struct fid_ep *ep = job->near.node->ep;

	for (size_t i = 0; i < far->count; i++) {
		uint64_t key = job->plan.wrong_key && i + 1 == far->count ? 0 : key_of(job, i);

		range[i] = (struct fi_rma_iov){ 0, far->iov[i].iov_len, key };
		elements[i] = (struct fi_rma_ioc){ 0, far->iov[i].iov_len, key };
	}
	for (size_t i = 0; i < near->count; i++)
		result[i] = (struct fi_ioc){ near->iov[i].iov_base, near->iov[i].iov_len };
	if (job->plan.kind == JOB_SWAP)
		return fi_fetch_atomicmsg(ep, &atomic, result, NULL, near->count, flags);
	return job->plan.kind == JOB_READ ? fi_readmsg(ep, &rma, flags & ~FI_INJECT) :
					    fi_writemsg(ep, &rma, flags);
}

/* A message carries its job's id as data. */
static ssize_t post(struct job *job)
{
	const struct buffer *out = &job->near.buffer;
	fi_addr_t to = node_address(job->near.node, job->far.node);
	uint64_t flags = job->plan.flags | FI_REMOTE_CQ_DATA, id = job->id;
	struct fi_msg_tagged tagged = { out->iov, NULL, out->count, to, id, 0, &job->near, id };
	struct fi_msg plain = { out->iov, NULL, out->count, to, &job->near, id };

	if (!is_message(job))
		return post_rma(job, to, job->plan.flags);
	return job->plan.kind == JOB_SEND ? fi_tsendmsg(job->near.node->ep, &tagged, flags) :
					    fi_sendmsg(job->near.node->ep, &plain, flags);
}

/* Says if a call has to be made again. */
static bool was_denied(ssize_t err)
{
	CHECK(!err || (err == -FI_ENOMEM && fault_count(FAULT_MEMORY)), "cannot post: %s",
	      fi_strerror((int)-err));
	return err;
}

void job_start(struct job *job)
{
	struct side *near = &job->near;
	bool fetches = job->plan.kind >= JOB_READ;

	if (near->state != SIDE_IDLE || !near->node || !job->far.node)
		return;
	near->buffer = buffer_make(job->plan.len, 1 + job->plan.extra_iovs, sent(job));
	near->state = SIDE_POSTED;
	while (was_denied(post(job)))
		;
	if (job->plan.flags & FI_INJECT && !fetches)
		buffer_free(&near->buffer);
}

static void post_pool(struct node *node)
{
	struct side *pool = node->pool = rig_alloc(sizeof(*pool));
	struct fi_msg msg = { pool->buffer.iov, NULL, 1, FI_ADDR_UNSPEC, pool, 0 };

	*pool = (struct side){ NULL, node, SIDE_POSTED, 0, buffer_make(POOL_SIZE, 1, 0) };
	while (was_denied(fi_recvmsg(node->ep, &msg, FI_MULTI_RECV)))
		;
}

static void free_pool(struct node *node)
{
	buffer_free(&node->pool->buffer);
	free(node->pool);
	node->pool = NULL;
}

static void post_receive(struct job *job, uint64_t flags)
{
	struct side *far = &job->far;
	struct fi_msg_tagged msg = {
		far->buffer.iov, NULL, far->buffer.count, FI_ADDR_UNSPEC, job->id, 0, far, 0
	};

	if (job->plan.directed && job->near.node)
		msg.addr = node_address(far->node, job->near.node);
	while (was_denied(fi_trecvmsg(far->node->ep, &msg, flags)))
		;
}

void job_receive(struct job *job)
{
	struct side *far = &job->far;
	bool claimed = far->state == SIDE_CLAIMED;

	if (!is_message(job) || !far->node || (far->state != SIDE_IDLE && !claimed))
		return;
	far->state = SIDE_POSTED;
	if (job->plan.kind == JOB_SEND) {
		far->buffer = buffer_make(job->plan.len + job->plan.spare,
					  1 + job->plan.extra_far_iovs, found(job));
		post_receive(job, claimed ? FI_CLAIM : 0);
	} else if (!far->node->pool) {
		post_pool(far->node);
	}
}

void jobs_receive(void)
{
	for (struct job *job = jobs; job < jobs + job_count; job++)
		job_receive(job);
}

void job_peek(struct job *job, bool discard)
{
	if (job->plan.kind != JOB_SEND || !job->far.node || job->far.state != SIDE_IDLE)
		return;
	job->far.state = SIDE_PEEKING;
	job->discards = discard;
	post_receive(job, FI_PEEK | (discard ? FI_DISCARD : FI_CLAIM));
	jobs_poll(job->far.node);
}

void job_cancel(struct job *job)
{
	if (!job->near.node || job->near.state != SIDE_POSTED)
		return;
	job->cancelled = true;
	MUST(fi_cancel(&job->near.node->ep->fid, &job->near));
	jobs_poll(job->near.node);
	CHECK(job->near.state == SIDE_ENDED || fault_count(FAULT_MEMORY),
	      "job %zu is not cancelled", (size_t)job->id);
}

static void end(struct side *side, int err, int excusable)
{
	if (side->job->cancelled && err == (side == &side->job->near ? FI_ECANCELED : FI_ENODATA))
		excusable = err;
	CHECK(side->state == SIDE_POSTED, "job %zu has ended twice", (size_t)side->job->id);
	CHECK(!err || err == excusable || job_trust != TRUST_SOUND, "job %zu: %s",
	      (size_t)side->job->id, fi_strerror(err));
	side->state = SIDE_ENDED;
	side->err = err;
}

static void end_operation(struct job *job, const struct fi_cq_err_entry *entry)
{
	enum job_kind kind = job->plan.kind;
	struct buffer *buffer = &job->near.buffer;

	end(&job->near, entry->err, job->plan.wrong_key || job->revoked ? FI_EKEYREJECTED : 0);
	job_revoke(job);
	if (!entry->err && job_trust != TRUST_BROKEN) {
		CHECK(!job->plan.wrong_key, "a wrong key was taken");
		if (kind == JOB_WRITE || kind == JOB_SWAP)
			CHECK(job->was_written, "job %zu wrote wrong bytes", (size_t)job->id);
		if (kind >= JOB_READ)
			CHECK(buffer_holds(buffer, 0, buffer->len, found(job)),
			      "job %zu read wrong bytes", (size_t)job->id);
	}
	buffer_free(buffer);
}

static bool has_bytes(const struct fi_cq_err_entry *entry)
{
	return job_trust != TRUST_BROKEN && (!entry->err || entry->err == FI_ETRUNC);
}

static void check_message(const struct job *job, const struct fi_cq_err_entry *entry,
			  const struct buffer *buffer)
{
	CHECK(entry->data == job->id && entry->len == zrndv_min(job->plan.len, buffer->len) &&
		      entry->len + entry->olen == job->plan.len && !entry->err == !entry->olen,
	      "job %zu of %zu bytes came as job %zu of %zu + %zu", (size_t)job->id, job->plan.len,
	      (size_t)entry->data, entry->len, entry->olen);
	CHECK(buffer_holds(buffer, 0, entry->len, sent(job)), "job %zu brought wrong bytes",
	      (size_t)job->id);
}

static void end_receive(struct job *job, const struct fi_cq_err_entry *entry)
{
	struct buffer *buffer = &job->far.buffer;

	if (job->far.state == SIDE_PEEKING) {
		job->far.state = entry->err ? SIDE_IDLE : job->discards ? SIDE_ENDED : SIDE_CLAIMED;
		return;
	}
	end(&job->far, entry->err, FI_ETRUNC);
	CHECK(entry->len <= buffer->len, "%zu bytes came into %zu", entry->len, buffer->len);
	if (has_bytes(entry)) {
		check_message(job, entry, buffer);
		CHECK(buffer_holds(buffer, entry->len, buffer->len, found(job)),
		      "job %zu wrote past its message", (size_t)job->id);
	}
	buffer_free(buffer);
}

static bool pool_is_wanted(const struct node *node)
{
	for (const struct job *job = jobs; job < jobs + job_count; job++)
		if (job->plan.kind == JOB_MULTI_RECV && job->far.node == node &&
		    job->far.state == SIDE_POSTED)
			return true;
	return false;
}

static void take_pooled(struct node *node, const struct fi_cq_err_entry *entry)
{
	size_t at = (uintptr_t)entry->buf - (uintptr_t)node->pool->buffer.iov[0].iov_base;

	CHECK(!entry->len || (at <= POOL_SIZE && entry->len <= POOL_SIZE - at),
	      "a message lies outside its multi-receive buffer");
	if (has_bytes(entry)) {
		struct job *job = &jobs[entry->data % JOBS_MAX];
		size_t room = POOL_SIZE - at;

		/* Its receive may have been posted for the sake of another. */
		job_receive(job);
		end(&job->far, entry->err, FI_ETRUNC);
		check_message(job, entry, &(struct buffer){ { { entry->buf, room } }, 1, room });
	}
	if (!(entry->flags & FI_MULTI_RECV))
		return;
	free_pool(node);
	if (pool_is_wanted(node))
		post_pool(node);
}

void jobs_poll(struct node *node)
{
	struct fi_cq_err_entry entry;

	while (node_read(node, &entry)) {
		struct side *side = entry.op_context;

		if (!side)
			CHECK(job_trust == TRUST_BROKEN, "a completion belongs to nothing");
		else if (side == node->pool)
			take_pooled(node, &entry);
		else if (side == &side->job->near)
			end_operation(side->job, &entry);
		else
			end_receive(side->job, &entry);
	}
}

bool jobs_ended(const struct node *node)
{
	for (const struct job *job = jobs; job < jobs + job_count; job++)
		if ((job->near.node == node && job->near.state == SIDE_POSTED) ||
		    (job->far.node == node && job->far.state == SIDE_POSTED && !job->cancelled))
			return false;
	return true;
}

void jobs_cancel(struct node *node)
{
	for (struct job *job = jobs; job < jobs + job_count; job++) {
		if (job->far.node != node || job->far.state != SIDE_POSTED)
			continue;
		if (job->plan.kind == JOB_MULTI_RECV)
			job->far.state = SIDE_IDLE;
		else
			MUST(fi_cancel(&node->ep->fid, &job->far));
	}
	if (node->pool)
		MUST(fi_cancel(&node->ep->fid, node->pool));
}

void jobs_close(struct node *node)
{
	MUST(fi_close(&node->ep->fid));
	node->ep = NULL;
	for (struct job *job = jobs; job < jobs + job_count; job++) {
		if (job->near.node == node) {
			buffer_free(&job->near.buffer);
			job->near.node = NULL;
		}
		if (job->far.node != node)
			continue;
		if (job->near.state == SIDE_IDLE)
			job->near.state = SIDE_ENDED;
		job_revoke(job);
		buffer_free(&job->far.buffer);
		job->far.node = NULL;
	}
	if (node->pool)
		free_pool(node);
	node_close(node);
}

void jobs_forget(void)
{
	job_count = 0;
	job_trust = TRUST_SOUND;
	faults_clear();
}
