/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/counter.h"

#include "api/block.h"
#include "api/declined.h"
#include "proto/progress.h"

static struct zrndv_counter *counter_of(struct fid *fid)
{
	return zrndv_container(fid, struct zrndv_counter, fid.fid);
}

static uint64_t poll_and_read(struct fid_cntr *fid, bool errors)
{
	struct zrndv_counter *counter = counter_of(&fid->fid);
	uint64_t value;

	zrndv_domain_enter(counter->wait.domain);
	zrndv_block_attend(&counter->wait);
	zrndv_progress_all(&counter->wait);
	if (errors)
		value = counter->errors_seen = counter->errors;
	else
		value = counter->value_seen = counter->value;
	zrndv_block_leave(counter->wait.domain);
	return value;
}

static uint64_t counter_read(struct fid_cntr *fid)
{
	return poll_and_read(fid, false);
}

static uint64_t counter_readerr(struct fid_cntr *fid)
{
	return poll_and_read(fid, true);
}

static int change(struct fid_cntr *fid, bool errors, bool add, uint64_t value)
{
	struct zrndv_counter *counter = counter_of(&fid->fid);
	uint64_t *field = errors ? &counter->errors : &counter->value;

	zrndv_domain_enter(counter->wait.domain);
	*field = add ? *field + value : value;
	if (errors && !add)
		counter->errors_seen = value;
	zrndv_wait_kick(&counter->wait);
	zrndv_domain_leave(counter->wait.domain);
	return 0;
}

static int counter_add(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, true, value);
}

static int counter_set(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, false, value);
}

static int counter_adderr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, true, value);
}

static int counter_seterr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, false, value);
}

struct awaited {
	const struct zrndv_counter *counter;
	uint64_t threshold, errors;
};

static bool has_come(void *arg)
{
	const struct awaited *awaited = arg;

	return awaited->counter->value >= awaited->threshold ||
	       awaited->counter->errors != awaited->errors;
}

static int counter_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct zrndv_counter *counter = counter_of(&fid->fid);
	struct awaited awaited = { counter, threshold, 0 };
	int err = 0;

	zrndv_domain_enter(counter->wait.domain);
	zrndv_block_attend(&counter->wait);
	/* An operation may have failed before the wait began, even as it was posted. */
	awaited.errors = counter->errors_seen;
	if (!zrndv_block(&counter->wait, zrndv_deadline(timeout), has_come, &awaited)) {
		err = -FI_ETIMEDOUT;
	} else if (counter->value < threshold) {
		counter->errors_seen = counter->errors;
		err = -FI_EAVAIL;
	}
	zrndv_domain_leave(counter->wait.domain);
	return err;
}

static bool has_news(void *arg)
{
	const struct zrndv_counter *counter = arg;

	return counter->value != counter->value_seen || counter->errors != counter->errors_seen;
}

int zrndv_counter_trywait(struct fid *fid)
{
	struct zrndv_counter *counter = counter_of(fid);
	int err;

	zrndv_domain_enter(counter->wait.domain);
	err = zrndv_block_try(&counter->wait, has_news, counter);
	counter->value_seen = counter->value;
	counter->errors_seen = counter->errors;
	zrndv_domain_leave(counter->wait.domain);
	return err;
}

static int counter_control(struct fid *fid, int command, void *arg)
{
	struct zrndv_wait *wait = &counter_of(fid)->wait;

	return zrndv_wait_control(wait->kind, wait->epoll, command, arg);
}

static int counter_close(struct fid *fid)
{
	struct zrndv_counter *counter = counter_of(fid);

	return zrndv_domain_release(counter, &counter->wait, &counter->users, NULL);
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = counter_close,
	.bind = ZRNDV_DECLINE(fi_bind),
	.control = counter_control,
	.ops_open = ZRNDV_DECLINE(fi_open_ops),
};

static struct fi_ops_cntr counter_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = counter_read,
	.readerr = counter_readerr,
	.add = counter_add,
	.set = counter_set,
	.wait = counter_wait,
	.adderr = counter_adderr,
	.seterr = counter_seterr,
};

struct zrndv_counter *zrndv_counter_in(const struct zrndv_domain *domain, struct fid *fid)
{
	return fid->ops == &fid_ops && counter_of(fid)->wait.domain == domain ? counter_of(fid) :
										NULL;
}

int zrndv_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **fid,
		       void *context)
{
	struct zrndv_counter *counter;
	int err;

	if (!attr)
		return -FI_EINVAL;
	if (attr->events != FI_CNTR_EVENTS_COMP)
		return -FI_ENOSYS;
	if (attr->flags)
		return -FI_EBADFLAGS;
	counter = calloc(1, sizeof(*counter));
	if (!counter)
		return -FI_ENOMEM;
	counter->fid = (struct fid_cntr){ { FI_CLASS_CNTR, context, &fid_ops }, &counter_ops };
	err = zrndv_domain_adopt(zrndv_domain_of(domain), &counter->wait, attr->wait_obj);
	if (err)
		free(counter);
	else
		*fid = &counter->fid;
	return err;
}
