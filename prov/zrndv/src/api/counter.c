/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The calls of fi_cntr(3). Reading a counter drives the progress of the endpoints that it is bound
 * to, as reading a CQ does. The protocols increment it through core/cq.h.
 */
#include "api/counter.h"

#include "api/block.h"
#include "api/enosys.h"
#include "base/lines.h"
#include "proto/progress.h"
#include "proto/trigger_start.h"

static struct zrndv_counter *counter_of(struct fid *fid)
{
	return zrndv_container(fid, struct zrndv_counter, fid.fid);
}

/* Whatever the value that the program is about to see has triggered, is under way by then. */
static void start_triggers(struct zrndv_counter *counter)
{
	while (zrndv_unlikely(counter->triggers.made_due)) {
		counter->triggers.made_due = false;
		for (size_t i = 0; i < counter->wait.worker_count; i++)
			zrndv_triggers_start(counter->wait.worker[i]);
	}
}

static uint64_t poll_and_read(struct fid_cntr *fid, bool errors)
{
	struct zrndv_counter *counter = counter_of(&fid->fid);
	struct zrndv_lock *lock = zrndv_lock_enter(&counter->wait.lock);
	uint64_t value;

	if (!lock) {
		zrndv_refuse_inherited("fi_cntr_read");
		/* These calls return no code, so the refusal shows as one more error. */
		return errors ? counter->errors + 1 : counter->value;
	}
	zrndv_block_note_poll(&counter->wait);
	zrndv_progress_all(&counter->wait);
	start_triggers(counter);
	if (errors)
		value = counter->errors_seen = counter->errors;
	else
		value = counter->value_seen = counter->value;
	zrndv_block_leave(lock);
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

/* It locks as a control call: even under FI_THREAD_DOMAIN, a second thread may so end a wait. */
static int change(struct fid_cntr *fid, bool errors, bool add, uint64_t value)
{
	struct zrndv_counter *counter = counter_of(&fid->fid);
	uint64_t *field = errors ? &counter->errors : &counter->value;
	int err = zrndv_domain_check(counter->wait.domain, add ? "fi_cntr_add" : "fi_cntr_set");

	if (err)
		return err;
	zrndv_lock_acquire(&counter->wait.lock);
	*field = add ? *field + value : value;
	if (errors && !add)
		counter->errors_seen = value;
	zrndv_wait_kick(&counter->wait);
	zrndv_triggers_review(counter);
	start_triggers(counter);
	zrndv_lock_release(&counter->wait.lock);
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

/* fi_cntr_wait returns when the value reaches `threshold`, or the errors differ from `errors`. */
struct wanted {
	const struct zrndv_counter *counter;
	uint64_t threshold, errors;
};

static bool is_satisfied(void *arg)
{
	const struct wanted *wanted = arg;

	return wanted->counter->value >= wanted->threshold ||
	       wanted->counter->errors != wanted->errors;
}

static int counter_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct zrndv_counter *counter = counter_of(&fid->fid);
	struct wanted wanted = { counter, threshold, 0 };
	int err;

	if (!zrndv_lock_enter(&counter->wait.lock))
		return zrndv_refuse_inherited("fi_cntr_wait");
	zrndv_block_note_poll(&counter->wait);
	/* Any error that the program has not seen ends the wait, even one from before this call. */
	wanted.errors = counter->errors_seen;
	err = zrndv_block(&counter->wait, zrndv_deadline(timeout), is_satisfied, &wanted);
	start_triggers(counter);
	if (!err && counter->value < threshold) {
		counter->errors_seen = counter->errors;
		err = -FI_EAVAIL;
	}
	zrndv_lock_leave(zrndv_lock_of(&counter->wait.lock));
	return err;
}

static bool has_changed(void *arg)
{
	const struct zrndv_counter *counter = arg;

	return counter->value != counter->value_seen || counter->errors != counter->errors_seen;
}

int zrndv_counter_trywait(struct fid *fid)
{
	struct zrndv_counter *counter = counter_of(fid);
	int err;

	if (!zrndv_lock_enter(&counter->wait.lock))
		return zrndv_refuse_inherited("fi_trywait");
	err = zrndv_block_trywait(&counter->wait, has_changed, counter);
	counter->value_seen = counter->value;
	counter->errors_seen = counter->errors;
	zrndv_lock_leave(zrndv_lock_of(&counter->wait.lock));
	return err;
}

/* fi_cntr(3) defines no operation flag for counters, so the only valid set is the empty one. */
static int control_flags(bool set, uint64_t *flags)
{
	if (!flags)
		return zrndv_refuse(-FI_EINVAL, "fi_control: arg is NULL");
	if (set && *flags)
		return zrndv_refuse(-FI_EBADFLAGS, "fi_control: a counter has no flags to set");
	if (!set)
		*flags = 0;
	return 0;
}

static int counter_control(struct fid *fid, int command, void *arg)
{
	if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		return control_flags(command == FI_SETOPSFLAG, arg);
	return zrndv_block_control(&counter_of(fid)->wait, command, arg);
}

static int counter_close(struct fid *fid)
{
	struct zrndv_counter *counter = counter_of(fid);

	return zrndv_domain_close_wait(counter, &counter->wait, &counter->users, NULL);
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = counter_close,
	.bind = ZRNDV_ENOSYS(fi_bind),
	.control = counter_control,
	.ops_open = ZRNDV_ENOSYS(fi_open_ops),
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
		return zrndv_refuse(-FI_EINVAL, "fi_cntr_open: attr is NULL");
	if (attr->events != FI_CNTR_EVENTS_COMP)
		return zrndv_refuse(-FI_ENOSYS, "fi_cntr_open: only completions can be counted");
	if (attr->flags)
		return zrndv_refuse(-FI_EBADFLAGS, "fi_cntr_open: flags %#" PRIx64, attr->flags);
	counter = zrndv_lines_alloc(sizeof(*counter));
	if (!counter)
		return zrndv_refuse(-FI_ENOMEM, "fi_cntr_open: cannot allocate the counter");
	counter->fid = (struct fid_cntr){ { FI_CLASS_CNTR, context, &fid_ops }, &counter_ops };
	err = zrndv_domain_open_wait(zrndv_domain_of(domain), &counter->wait, attr->wait_obj,
				     "fi_cntr_open");
	if (err)
		free(counter);
	else
		*fid = &counter->fid;
	return err;
}
