/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shared memory: frames, positions, flags and doorbells are damaged where they lie, in rings and in
 * lanes, while links move between the two. A node whose `medium` byte is odd has no rings of its
 * own accord.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz/fuzz.h"
#include "nic/shm/state.h"

enum { DAMAGE_OLDEST, DAMAGE_NEWEST, DAMAGE_CONTROL, DAMAGE_DOORBELL, FORGE, CUT, OTHER };
enum { GUARD = 1 << 20, YIELDS_MAX = 1000 };

void *__real_mmap(void *at, size_t len, int protection, int flags, int fd, off_t offset);
int __real_munmap(void *at, size_t len);
int __real_madvise(void *at, size_t len, int advice);

static struct testbed *current;
static unsigned int yields;
static int cma_error;

/* No sanitizer watches a mapping, so each lies between pages that nothing may touch. */
void *__wrap_mmap(void *at, size_t len, int protection, int flags, int fd, off_t offset)
{
	char *all =
		__real_mmap(NULL, len + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(!(flags & MAP_FIXED) && all != MAP_FAILED, "cannot make room for a mapping");
	at = __real_mmap(all + GUARD, len, protection, flags | MAP_FIXED, fd, offset);
	if (at == MAP_FAILED)
		__real_munmap(all, len + 2 * GUARD);
	return at;
}

int __wrap_munmap(void *at, size_t len)
{
	return __real_munmap((char *)at - GUARD, len + 2 * GUARD);
}

/* Backing a whole pool would take most of an input's time. Its pages appear when touched. */
int __wrap_fallocate(int fd, int mode, off_t offset, off_t len)
{
	return 0;
}

int __wrap_madvise(void *at, size_t len, int advice)
{
	return advice == MADV_REMOVE ? __real_madvise(at, len, advice) : 0;
}

/* The peer's memory is our own, so an address that a broken peer gave must not be followed. */
static ssize_t cross(const struct iovec *local, size_t local_count, const struct iovec *remote,
		     size_t remote_count, bool writes)
{
	struct zrndv_span near = { local, local_count, 0, 0 }, far = { remote, remote_count, 0, 0 };

	MUST(zrndv_iov_total(local, local_count, &near.len));
	MUST(zrndv_iov_total(remote, remote_count, &far.len));
	CHECK(near.len == far.len, "the two sides of a move differ in length");
	if (cma_error) {
		errno = cma_error;
		return -1;
	}
	if (job_trust == TRUST_BROKEN)
		zrndv_span_copy(near, near);
	else
		zrndv_span_copy(writes ? far : near, writes ? near : far);
	return (ssize_t)near.len;
}

ssize_t __wrap_process_vm_readv(pid_t pid, const struct iovec *local, size_t local_count,
				const struct iovec *remote, size_t remote_count, size_t flags)
{
	return cross(local, local_count, remote, remote_count, false);
}

ssize_t __wrap_process_vm_writev(pid_t pid, const struct iovec *local, size_t local_count,
				 const struct iovec *remote, size_t remote_count, size_t flags)
{
	return cross(local, local_count, remote, remote_count, true);
}

static void damage_from(struct zrndv_ring *ring, uint32_t position, struct command command)
{
	char *line = (char *)zrndv_ring_line(ring, position);

	damage(line, (size_t)((char *)&ring->tail - line), command);
}

static void damage_cells(struct zrndv_shm_link *link, uint32_t position, struct command command)
{
	struct zrndv_cells cells = link->cells[position % ZRNDV_LANE_ENTRIES];

	damage(zrndv_shm_of(link->link.nic)->arena->bank[cells.bank].cell[cells.first],
	       zrndv_min(cells.count, 2) * ZRNDV_CELL_SIZE, command);
}

/* One in four is a marker. */
static uint64_t forged_prefix(uint32_t position, struct command command)
{
	union zrndv_shm_prefix prefix = { .seq = position, .slot = ZRNDV_MARKER_SLOT };

	if (command.b % 4 != 2) {
		prefix.header_len = command.a * 4;
		prefix.len = (uint16_t)command.value + (command.b % 16 ? 0 : ZRNDV_SHUTTLE_SIZE);
		prefix.slot = command.b % 2 ? ZRNDV_NO_SLOT : command.value >> 16;
	}
	job_trust = TRUST_BROKEN;
	return prefix.word;
}

static void tamper_with_lane(struct zrndv_shm_link *link, struct command command)
{
	if (command.verb == DAMAGE_OLDEST)
		damage_cells(link, link->rx ? link->peer_lane->tail : link->lane_freed, command);
	else if (command.verb == DAMAGE_NEWEST)
		damage_cells(link, link->lane_head - 1, command);
	else if (command.verb == DAMAGE_CONTROL)
		damage(link->lane, sizeof(*link->lane), command);
	else
		link->lane->entry[link->lane_head % ZRNDV_LANE_ENTRIES] =
			forged_prefix(link->lane_head, command);
}

/* Each acts on what `node` writes, or on its doorbell. */
static void tamper(struct testbed *testbed, struct command command)
{
	struct zrndv_peer *peer = sockets_peer(testbed, command.node);
	struct zrndv_shm_link *link =
		peer && peer->bootstrap ? zrndv_shm_link_of(peer->bootstrap) : NULL;
	struct zrndv_ring *ring = link ? link->tx : NULL;

	if (!ring)
		return;
	/* A hot link's lane has its flags, and a cold link's ring may be read up to the marker. */
	if (command.verb <= FORGE && command.verb != DAMAGE_DOORBELL &&
	    (link->ring_state == ZRNDV_RING_IN_USE) == (command.value >> 29 == 3)) {
		tamper_with_lane(link, command);
		return;
	}
	switch (command.verb) {
	case DAMAGE_OLDEST:
		damage_from(ring, ring->tail, command);
		break;
	case DAMAGE_NEWEST:
		damage_from(ring, link->head - 1, command);
		break;
	case DAMAGE_CONTROL:
		damage((char *)&ring->tail, sizeof(*ring) - offsetof(struct zrndv_ring, tail),
		       command);
		break;
	case DAMAGE_DOORBELL:
		damage(&zrndv_shm_of(link->link.nic)->arena->porch,
		       zrndv_porch_extent(link->number), command);
		break;
	case FORGE:
		zrndv_ring_line(ring, link->head)->prefix = forged_prefix(link->head, command);
		break;
	case CUT:
		/* A sound peer keeps its socket for as long as it reads our chunks. */
		sockets_cut(testbed, command);
		job_trust = TRUST_BROKEN;
		break;
	default:
		/* Neither does any damage, so every job must still succeed. */
		if (command.b % 4 == 0)
			cma_error = (int[]){ 0, EPERM, EFAULT }[command.a % 3];
		else if (!zrndv_shm_demote(link))
			zrndv_shm_promote(link);
	}
}

/* A peer that claims to be writing to a buffer is waited for while it lives: so let it die. */
static void on_yield(void)
{
	if (++yields < YIELDS_MAX || job_trust != TRUST_BROKEN)
		return;
	for (int node = 0; node < 2; node++) {
		struct zrndv_peer *peer;

		if (current->node[node] && current->node[node]->ep)
			TAILQ_FOREACH(peer, &current->node[node]->inner->cm.peers, entry)
				if (peer->bootstrap)
					shutdown(zrndv_shm_link_of(peer->bootstrap)->sock,
						 SHUT_RDWR);
	}
}

static void plan(const struct setup *setup, int node, struct node_plan *plan)
{
	plan->transports = "shm";
	setenv("FI_ZRNDV_SHM_RINGS", setup->medium[node] % 2 ? "0" : "", true);
}

static void join(struct testbed *testbed)
{
	current = testbed;
	yields = cma_error = 0;
	rig_on_yield = on_yield;
	sockets_confine(testbed);
}

const struct medium shm_medium = { .plan = plan, .join = join, .command = tamper };
