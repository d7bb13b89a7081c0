/* SPDX-License-Identifier: BSD-2-Clause */
/* Shared memory: frames, positions, flags and doorbells are damaged where they lie. */
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz/fuzz.h"
#include "nic/shm/state.h"

enum { DAMAGE_OLDEST, DAMAGE_NEWEST, DAMAGE_CONTROL, DAMAGE_DOORBELL, FORGE, CUT, REFUSE_CMA };
enum { GUARD = 1 << 20, YIELDS_MAX = 1000 };

void *__real_mmap(void *at, size_t len, int protection, int flags, int fd, off_t offset);
int __real_munmap(void *at, size_t len);

static struct testbed *current;
static unsigned int yields;
static int cma_error;

/* No sanitizer watches a mapping, so each lies between pages that nothing may touch. */
void *__wrap_mmap(void *at, size_t len, int protection, int flags, int fd, off_t offset)
{
	char *all =
		__real_mmap(NULL, len + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(!at && all != MAP_FAILED, "cannot make room for a mapping");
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
	return 0;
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

/* Each acts on what `node` writes, or on its doorbell. */
static void tamper(struct testbed *testbed, struct command command)
{
	struct zrndv_peer *peer = sockets_peer(testbed, command.node);
	struct zrndv_shm_link *link =
		peer && peer->bootstrap ? zrndv_shm_link_of(peer->bootstrap) : NULL;
	struct zrndv_ring *ring = link ? link->tx : NULL;

	if (!ring)
		return;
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
		damage(&zrndv_shm_of(link->link.nic)->arena->doorbell,
		       sizeof(struct zrndv_doorbell), command);
		break;
	case FORGE:
		zrndv_ring_line(ring, link->head)->prefix =
			(union zrndv_shm_prefix){ .seq = link->head,
						  .header_len = command.a * 4,
						  .len = command.value,
						  .slot = command.b % 2 ? ZRNDV_NO_SLOT :
									  command.value >> 16 }
				.word;
		job_trust = TRUST_BROKEN;
		break;
	case CUT:
		/* A sound peer keeps its socket for as long as it reads our chunks. */
		sockets_cut(testbed, command);
		job_trust = TRUST_BROKEN;
		break;
	default:
		cma_error = (int[]){ 0, EPERM, EFAULT }[command.a % 3];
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
}

static void join(struct testbed *testbed)
{
	current = testbed;
	yields = cma_error = 0;
	rig_on_yield = on_yield;
	sockets_confine(testbed);
}

const struct medium shm_medium = { .plan = plan, .join = join, .command = tamper };
