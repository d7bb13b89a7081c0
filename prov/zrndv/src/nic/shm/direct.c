/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Revocable access to a local peer's buffers. Each exposed buffer has a word in
 * its owner's ring. The peer claims the word for the length of a put, or of a get
 * through a mapping, and checks it again after any other get. The owner clears it,
 * waiting while it is claimed.
 */
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "nic/shm/state.h"

/* Linux 5.3. Where the call fails, the socket alone says whether the pid is still the peer's. */
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

/* A word is 0, or a serial number with these bits below it. */
enum { OPEN = 1, CLAIMED = 2, STATE_BITS = 2 };

struct ticket {
	uint32_t word, value;
	struct zrndv_single_region region;
};

_Static_assert(sizeof(struct ticket) <= ZRNDV_RKEY_MAX, "a ticket travels in a header");

struct exposed {
	uint32_t word, value;
	uint64_t cookie;
};

/* The kernel's word: the socket closes on exit and exec, and a pidfd outlasts the pid's reuse. */
bool zrndv_direct_peer_lives(struct zrndv_shm_link *link)
{
	struct pollfd fds[] = { { link->sock, POLLRDHUP, 0 }, { link->pidfd, POLLIN, 0 } };

	poll(fds, ZRNDV_COUNT(fds), 0);
	return !fds[0].revents && !fds[1].revents;
}

static int take_word(struct zrndv_shm_link *link)
{
	for (size_t i = 0; i < ZRNDV_COUNT(link->access_used); i++) {
		if (~link->access_used[i]) {
			int bit = __builtin_ctzll(~link->access_used[i]);

			link->access_used[i] |= UINT64_C(1) << bit;
			return (int)i * 64 + bit;
		}
	}
	return -FI_ENOSPC;
}

static void free_word(struct zrndv_shm_link *link, uint32_t word)
{
	link->access_used[word / 64] &= ~(UINT64_C(1) << word % 64);
}

int zrndv_direct_prepare(struct zrndv_link *base, const struct zrndv_span *span,
			 unsigned int access, struct zrndv_memh *buffer, struct zrndv_rkey *remote)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct ticket ticket = { 0 };
	struct exposed *exposed;
	int word, err;

	if (!(access & (ZRNDV_PEER_GETS | ZRNDV_PEER_PUTS))) {
		buffer->handle = link;
		return 0;
	}
	word = take_word(link);
	if (word < 0)
		return word;
	exposed = malloc(sizeof(*exposed));
	err = exposed ? zrndv_single_expose(link->exposer, span, access & ZRNDV_PEER_PUTS,
					    &ticket.region) :
			-FI_ENOMEM;
	if (err) {
		free(exposed);
		free_word(link, (uint32_t)word);
		return err;
	}
	ticket.word = (uint32_t)word;
	ticket.value = ++link->access_serial << STATE_BITS | OPEN;
	*exposed = (struct exposed){ ticket.word, ticket.value, ticket.region.cookie };
	/* The frame that carries the ticket publishes this too. */
	atomic_store_explicit(&link->tx->access[word], ticket.value, memory_order_relaxed);

	buffer->handle = exposed;
	remote->len = offsetof(struct ticket, region.iov) +
		      ticket.region.count * sizeof(ticket.region.iov[0]);
	memcpy(remote->bytes, &ticket, sizeof(ticket));
	return 0;
}

void zrndv_direct_release(struct zrndv_link *base, struct zrndv_memh *buffer)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct exposed *exposed = buffer->handle;
	_Atomic uint32_t *word;
	uint32_t seen;

	if (buffer->handle == link)
		return;
	word = &link->tx->access[exposed->word];
	for (seen = exposed->value; !atomic_compare_exchange_strong(word, &seen, 0);
	     seen = exposed->value) {
		if (seen != (exposed->value | CLAIMED) || !zrndv_lease_is_held(link))
			break;
		sched_yield();
	}
	/* Pairs with get: if it read what the user writes next, it sees the word clear. */
	atomic_thread_fence(memory_order_seq_cst);
	zrndv_single_hide(link->exposer, exposed->cookie);
	free_word(link, exposed->word);
	free(exposed);
}

static int read_ticket(struct zrndv_shm_link *link, const struct zrndv_rkey *remote,
		       struct ticket *ticket)
{
	memset(ticket, 0, sizeof(*ticket));
	memcpy(ticket, remote->bytes, zrndv_min(remote->len, sizeof(*ticket)));
	if (!link->mover || ticket->word >= ZRNDV_RING_WORDS || (ticket->value & 3) != OPEN)
		return -FI_EINVAL;

	/* Opened late, as most links never need it. The socket then vouches for the pid. */
	if (link->pidfd < 0 && link->pid)
		link->pidfd = ZRNDV_FD_OPEN((int)syscall(SYS_pidfd_open, link->pid, 0));
	return zrndv_direct_peer_lives(link) ? 0 : -FI_ECONNRESET;
}

static int move(struct zrndv_shm_link *link, const struct zrndv_span *span,
		const struct ticket *ticket, bool write, struct zrndv_nic_work *work)
{
	size_t moved;
	int err = zrndv_single_move(link->mover, span, &ticket->region, write, &moved);

	if (err && moved == SIZE_MAX) {
		work->stored_unknown = true;
	} else if (err && moved) {
		work->stored_from = span->offset;
		work->stored_to = span->offset + moved;
	}
	if (err == -FI_EPERM)
		link->link.can_get = link->link.can_put = false;
	return err;
}

static int move_claimed(struct zrndv_shm_link *link, const struct zrndv_span *span,
			const struct ticket *ticket, bool write, struct zrndv_nic_work *work)
{
	uint32_t open = ticket->value;
	int err;

	if (!atomic_compare_exchange_strong(&link->rx->access[ticket->word], &open, open | CLAIMED))
		return -FI_ECANCELED;
	err = move(link, span, ticket, write, work);
	/* An owner that finds the word open again finds our bytes written. */
	atomic_store(&link->rx->access[ticket->word], ticket->value);
	return err;
}

int zrndv_direct_get(struct zrndv_link *base, struct zrndv_memh *buffer,
		     const struct zrndv_span *span, const struct zrndv_rkey *remote,
		     struct zrndv_nic_work *work)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct ticket ticket;
	int err = read_ticket(link, remote, &ticket);

	if (err)
		return err;
	if (zrndv_single_maps(link->mover))
		return move_claimed(link, span, &ticket, false, work);
	if (atomic_load(&link->rx->access[ticket.word]) != ticket.value)
		return -FI_ECANCELED;
	err = move(link, span, &ticket, false, work);

	/* The bytes are good only if the buffer was still open, in the same program, after them. */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load(&link->rx->access[ticket.word]) == ticket.value &&
	    zrndv_direct_peer_lives(link))
		return err;
	work->stored_unknown |= !err || work->stored_to;
	return err ? err : -FI_ECANCELED;
}

int zrndv_direct_put(struct zrndv_link *base, struct zrndv_memh *buffer,
		     const struct zrndv_span *span, const struct zrndv_rkey *remote,
		     struct zrndv_nic_work *work)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct ticket ticket;
	int err = read_ticket(link, remote, &ticket);

	return err ? err : move_claimed(link, span, &ticket, true, work);
}
