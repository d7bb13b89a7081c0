/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The memory monitor's thread, its log and the log's readers. The kernel blocks a thread that
 * changes a subscribed range until the monitor's thread has read the event. Any thread may be
 * blocked like that at any moment, so the monitor's thread takes no lock and allocates nothing.
 */
#include "nic/verbs/monitor.h"

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/spawn.h"
#include "nic/verbs/monitor_uffd.h"

enum {
	LOG_SIZE = 1024,
	STACK_NEEDED = 16384, /* by the monitor's thread */
	UNSEEN_USES_MAX = 1024,
};

static const struct zrndv_range everything = { 0, UINT64_MAX };

_Atomic uint64_t zrndv_monitor_epoch;

static struct {
	unsigned int users, generation;
	struct zrndv_uffd uffd;
	int stop;
	pthread_t thread;

	_Atomic uint64_t reads;	 /* odd while the thread has an event that is not in the log yet */
	_Atomic uint64_t logged; /* changes so far; `log` is a ring of the last LOG_SIZE */
	struct {
		_Atomic uint64_t from, to;
	} log[LOG_SIZE];

	_Atomic uint64_t forks_begun, forks_ended;
} monitor;

/* Guards monitor.users, and so the starting and stopping of the thread. */
static pthread_mutex_t users_lock = PTHREAD_MUTEX_INITIALIZER;

/* The read releases the thread that made the change, so readers are warned before it. */
static void log_event(void)
{
	struct zrndv_range range;

	monitor.reads++;
	zrndv_monitor_epoch++;
	if (zrndv_uffd_read(&monitor.uffd, &range)) {
		monitor.log[monitor.logged % LOG_SIZE].from = range.from;
		monitor.log[monitor.logged % LOG_SIZE].to = range.to;
		monitor.logged++;
	}
	monitor.reads++;
}

static void wait_for_log(void)
{
	uint64_t reads = monitor.reads;

	while (reads % 2 && monitor.reads == reads)
		sched_yield();
}

/*
 * The thread's own memory may share a mapping with a buffer. In missing mode, a first touch there
 * would then wait for the thread itself. So it touches all that it needs before anything is
 * subscribed.
 */
__attribute__((noinline)) static void touch_own_memory(void)
{
	volatile char stack[STACK_NEEDED];

	for (size_t i = 0; i < sizeof(stack); i += ZRNDV_KIB)
		stack[i] = 0;
	for (size_t i = 0; i < LOG_SIZE; i++)
		monitor.log[i].from = monitor.log[i].to = 0;
	zrndv_monitor_epoch++;
}

static void *monitor_thread(void *unused)
{
	struct pollfd fds[] = { { monitor.uffd.fd, POLLIN, 0 }, { monitor.stop, POLLIN, 0 } };

	touch_own_memory();
	monitor.reads++;
	while (!fds[1].revents) {
		poll(fds, ZRNDV_COUNT(fds), -1);
		log_event();
	}
	/*
	 * An ending thread releases its stack. If that is in a subscribed mapping, it would wait
	 * for ever for itself to read the event. So close the userfaultfd first. dup3 does that
	 * without the lock in zrndv_fd_close, which a thread blocked in munmap might hold.
	 */
	dup3(monitor.stop, monitor.uffd.fd, O_CLOEXEC);
	return NULL;
}

static void close_all(void)
{
	zrndv_uffd_close(&monitor.uffd);
	zrndv_fd_close(&monitor.stop);
}

static int start(void)
{
	int err = zrndv_uffd_open(&monitor.uffd);

	if (err)
		return err;
	monitor.stop = ZRNDV_FD_OPEN(eventfd(0, EFD_CLOEXEC));
	monitor.reads = 1;
	err = monitor.stop < 0 ? monitor.stop : zrndv_spawn(&monitor.thread, monitor_thread, NULL);
	if (err)
		close_all();
	else
		wait_for_log();
	return err;
}

static void before_fork(void)
{
	monitor.forks_begun++;
	zrndv_monitor_epoch++;
}

static void in_parent(void)
{
	monitor.forks_ended++;
	zrndv_monitor_epoch++;
}

static void in_child(void)
{
	monitor.forks_ended = monitor.forks_begun;
}

/* This is done at once, because our first use could be inside a fork handler of the program's. */
__attribute__((constructor)) static void count_forks(void)
{
	if (pthread_atfork(before_fork, in_parent, in_child))
		monitor.forks_begun++; /* so a reader that fears forks is never current */
}

/* A forked child has neither the thread nor the descriptors, so it starts with no users. */
static void notice_fork(void)
{
	zrndv_fd_lock();
	if (monitor.generation != zrndv_fork_generation()) {
		monitor.generation = zrndv_fork_generation();
		pthread_mutex_init(&users_lock, NULL);
		monitor.users = 0;
	}
	zrndv_fd_unlock();
}

void zrndv_monitor_open(struct zrndv_monitor_reader *reader)
{
	notice_fork();
	pthread_mutex_lock(&users_lock);
	*reader = (struct zrndv_monitor_reader){ .on = monitor.users || !start() };
	monitor.users += reader->on;
	pthread_mutex_unlock(&users_lock);
	reader->fears_forks = ibv_is_fork_initialized() == IBV_FORK_DISABLED;
	reader->cursor = monitor.logged;
	reader->forks = monitor.forks_begun + monitor.forks_ended;
}

void zrndv_monitor_close(struct zrndv_monitor_reader *reader)
{
	if (!reader->on)
		return;
	pthread_mutex_lock(&users_lock);
	assert(monitor.users);
	if (!--monitor.users) {
		eventfd_write(monitor.stop, 1);
		pthread_join(monitor.thread, NULL);
		close_all();
	}
	pthread_mutex_unlock(&users_lock);
}

/*
 * The mappings are read again after the subscription, because their parts beyond `range` may have
 * changed just before it. What is then in one mapping with `range` is subscribed for certain.
 */
static struct zrndv_mappings look_up_and_subscribe(struct zrndv_range range)
{
	struct zrndv_mappings mappings;

	if (!zrndv_mappings_of(range, &mappings))
		return (struct zrndv_mappings){ .kind = ZRNDV_MAPPING_SHARED };
	if (mappings.kind == ZRNDV_MAPPING_SHARED)
		return mappings;
	if (!zrndv_uffd_subscribe(&monitor.uffd, mappings.range) ||
	    !zrndv_mappings_of(range, &mappings))
		return (struct zrndv_mappings){ range, ZRNDV_MAPPING_SHARED };
	return mappings;
}

enum zrndv_mapping_kind zrndv_monitor_subscribe(struct zrndv_monitor_reader *reader,
						struct zrndv_range range)
{
	struct zrndv_known_mappings *known;

	if (!reader->on)
		return ZRNDV_MAPPING_SHARED;
	for (known = reader->known; known < reader->known + ZRNDV_MONITOR_KNOWN; known++)
		if (zrndv_range_holds(known->mappings.range, range))
			break;
	if (known == reader->known + ZRNDV_MONITOR_KNOWN)
		known = &reader->known[reader->next_known++ % ZRNDV_MONITOR_KNOWN];
	else if (known->mappings.kind != ZRNDV_MAPPING_SHARED || ++known->uses < UNSEEN_USES_MAX)
		return known->mappings.kind;
	*known = (struct zrndv_known_mappings){ .mappings = look_up_and_subscribe(range) };
	return known->mappings.kind;
}

/* Missing mode would have us supply the pages of shared memory. */
static bool try_to_subscribe(struct zrndv_mappings mappings)
{
	return (mappings.kind != ZRNDV_MAPPING_SHARED || !monitor.uffd.missing_mode) &&
	       zrndv_uffd_subscribe(&monitor.uffd, mappings.range);
}

/*
 * The kernel refuses a whole run of mappings for one that it cannot watch, such as the file-backed
 * page on which a static array may begin. The others are then subscribed one by one.
 */
bool zrndv_monitor_subscribe_any(struct zrndv_monitor_reader *reader, struct zrndv_range range,
				 bool only_private)
{
	struct zrndv_mappings mappings;

	if (!reader->on || (zrndv_mappings_of(range, &mappings) && try_to_subscribe(mappings)))
		return true;
	for (uint64_t at = range.from; at < range.to; at = mappings.range.to) {
		if (!zrndv_mappings_of((struct zrndv_range){ at, at + 1 }, &mappings))
			return false;
		if (!try_to_subscribe(mappings) &&
		    (!only_private || mappings.kind != ZRNDV_MAPPING_SHARED))
			return false;
	}
	return true;
}

bool zrndv_monitor_is_current(const struct zrndv_monitor_reader *reader)
{
	return (!reader->fears_forks || monitor.forks_begun == monitor.forks_ended) &&
	       (!reader->on || zrndv_uffd_is_quiet(&monitor.uffd));
}

/* The slot that the thread is about to overwrite counts as lost too. */
static bool read_log(struct zrndv_monitor_reader *reader, struct zrndv_range *range)
{
	wait_for_log();
	if (reader->cursor == monitor.logged)
		return false;
	range->from = monitor.log[reader->cursor % LOG_SIZE].from;
	range->to = monitor.log[reader->cursor % LOG_SIZE].to;
	if (monitor.logged - reader->cursor++ >= LOG_SIZE) {
		reader->cursor = monitor.logged;
		*range = everything;
	}
	return true;
}

/* Keeps what lies below the change, since a heap shrinks from its top. */
static void forget_mappings(struct zrndv_monitor_reader *reader, struct zrndv_range gone)
{
	for (size_t i = 0; i < ZRNDV_MONITOR_KNOWN; i++) {
		struct zrndv_range *range = &reader->known[i].mappings.range;

		if (zrndv_range_overlaps(*range, gone))
			range->to = zrndv_max(range->from, gone.from);
	}
}

bool zrndv_monitor_next(struct zrndv_monitor_reader *reader, struct zrndv_range *range)
{
	uint64_t epoch = zrndv_monitor_epoch;
	uint64_t forks = monitor.forks_begun + monitor.forks_ended;

	/* A fork counts once when it begins, and again for what was pinned until it ended. */
	if (reader->fears_forks && reader->forks != forks) {
		reader->forks = forks;
		*range = everything;
		return true;
	}
	if (!reader->on || !read_log(reader, range)) {
		reader->epoch = epoch;
		return false;
	}
	forget_mappings(reader, *range);
	return true;
}
