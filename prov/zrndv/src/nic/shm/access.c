/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Registration, get and put for the shared-memory NIC. scopy.c moves the bytes; this file makes
 * sure that the owner of a buffer can revoke the peer's access, which the kernel gives no way to
 * do.
 *
 * Each registered buffer has an access word in its owner's ring or lane (word.c). The rkey gives
 * the word's index and its value while open, which has a serial number so that an old rkey fails.
 *
 *	        mem_reg            the peer, before a put
 *	   0  ---------->  OPEN  ------------------------->  OPEN | CLAIMED
 *	      <----------        <-------------------------
 *	       mem_dereg            the peer, after the put
 *
 * mem_dereg waits while the word is claimed, so no put lands after it returns. A get does the owner
 * no harm, so it claims nothing: it checks afterwards that the word is still open, and otherwise
 * fails. But a get through an XPMEM mapping does claim the word, since it would raise SIGBUS if the
 * owner unmapped the buffer. fabtests/fault/model/access.pml checks this protocol.
 */
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <newer_linux.h>

#include "base/fd.h"
#include "nic/shm/state.h"

/* An access word is 0, or a serial number with these bits below it. */
enum { OPEN = 1, CLAIMED = 2, STATE_BITS = 2 };

/* The contents of a zrndv_rkey. Only the used entries of desc.iov are sent. */
struct shm_rkey {
	uint32_t word, value;
	struct zrndv_scopy_desc desc;
};

_Static_assert(sizeof(struct shm_rkey) <= ZRNDV_RKEY_MAX, "an rkey travels in a header");

/* The memh's handle for a buffer that the peer may reach. `cookie` is KNEM's, or 0. */
struct registration {
	uint32_t word, value;
	uint64_t cookie;
};

int zrndv_shm_mem_reg(struct zrndv_link *base, const struct zrndv_span *span, unsigned int access,
		      struct zrndv_memh *memh, struct zrndv_rkey *rkey)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct shm_rkey key = { 0 };
	struct registration *reg;
	int word, err;

	/* A buffer that only we touch needs no registration. The link stands in for its handle. */
	if (!(access & (ZRNDV_PEER_GETS | ZRNDV_PEER_PUTS))) {
		memh->handle = link;
		return 0;
	}
	assert(link->scopy_local);
	word = zrndv_word_alloc(link, access & ZRNDV_PEER_PUTS ||
					      zrndv_scopy_uses_mapping(link->scopy_local));
	if (word < 0)
		return word;
	reg = malloc(sizeof(*reg));
	err = reg ? zrndv_scopy_reg(link->scopy_local, span, access & ZRNDV_PEER_PUTS, &key.desc) :
		    -FI_ENOMEM;
	if (err) {
		free(reg);
		zrndv_word_free(link, (uint32_t)word);
		return err;
	}
	key.word = (uint32_t)word;
	key.value = ++link->access_serial << STATE_BITS | OPEN;
	*reg = (struct registration){ key.word, key.value, key.desc.cookie };
	/* Relaxed: the peer sees this once it sees the frame with the rkey, which is a release. */
	atomic_store_explicit(zrndv_word_ours(link, key.word), key.value, memory_order_relaxed);

	memh->handle = reg;
	rkey->len = offsetof(struct shm_rkey, desc.iov) + key.desc.count * sizeof(key.desc.iov[0]);
	memcpy(rkey->bytes, &key, sizeof(key));
	return 0;
}

bool zrndv_shm_mem_revoke(struct zrndv_link *base, struct zrndv_memh *memh)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	const struct registration *reg = memh->handle;
	uint32_t seen = reg->value;

	return atomic_compare_exchange_strong(zrndv_word_ours(link, reg->word), &seen, 0) ||
	       seen != (reg->value | CLAIMED);
}

void zrndv_shm_mem_dereg(struct zrndv_link *base, struct zrndv_memh *memh)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct registration *reg = memh->handle;
	_Atomic uint32_t *word;
	uint32_t seen;

	if (memh->handle == link)
		return;
	word = zrndv_word_ours(link, reg->word);
	/* Wait out a claim, unless the peer has gone or has stored nonsense in the word. */
	for (seen = reg->value; !atomic_compare_exchange_strong(word, &seen, 0);
	     seen = reg->value) {
		if (seen != (reg->value | CLAIMED) || !zrndv_lease_is_held(link))
			break;
		sched_yield();
	}
	/*
	 * Pairs with the fence in zrndv_shm_get: if that get read anything that the program writes
	 * to the buffer from now on, it also sees the word cleared.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	zrndv_scopy_dereg(link->scopy_local, reg->cookie);
	zrndv_word_free(link, reg->word);
	free(reg);
}

/* Validates the rkey, and checks that link->pid still names the peer before we reach into it. */
static int unpack_rkey(struct zrndv_shm_link *link, const struct zrndv_rkey *rkey,
		       struct shm_rkey *key)
{
	memset(key, 0, sizeof(*key));
	memcpy(key, rkey->bytes, zrndv_min(rkey->len, sizeof(*key)));
	if (!link->scopy_remote || key->word >= ZRNDV_ACCESS_WORDS + ZRNDV_LANE_WORDS ||
	    (key->value & 3) != OPEN)
		return -FI_EINVAL;

	/*
	 * A link with a lease needs no pidfd, and the others only from here on. The pid could have
	 * been reused by now, but then the socket has hung up, and the check below fails. Where
	 * pidfd_open fails, the socket alone says whether the pid is still the peer's.
	 */
	if (!link->lease && link->pidfd < 0 && link->pid)
		link->pidfd = ZRNDV_FD_OPEN((int)syscall(SYS_pidfd_open, link->pid, 0));
	return zrndv_shm_peer_is_alive(link) ? 0 : -FI_ECONNRESET;
}

/* Moves the bytes. After a failure, tells the protocols in `work` which of them were stored. */
static int move(struct zrndv_shm_link *link, const struct zrndv_span *span,
		const struct shm_rkey *key, bool write, struct zrndv_nic_work *work)
{
	size_t moved;
	int err = zrndv_scopy_move(link->scopy_remote, span, &key->desc, write, &moved);

	if (link->direct.holding)
		zrndv_shm_show_serving(zrndv_shm_of(link->link.nic));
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
			const struct shm_rkey *key, bool write, struct zrndv_nic_work *work)
{
	uint32_t open = key->value;
	int err;

	if (key->word >= ZRNDV_ACCESS_WORDS)
		return -FI_EINVAL;
	if (!atomic_compare_exchange_strong(&link->rx->access[key->word], &open, open | CLAIMED))
		return -FI_ECANCELED;
	err = move(link, span, key, write, work);
	/* An owner that sees the word open again also sees every byte that we wrote. */
	atomic_store(&link->rx->access[key->word], key->value);
	return err;
}

int zrndv_shm_get(struct zrndv_link *base, struct zrndv_memh *memh, const struct zrndv_span *span,
		  const struct zrndv_rkey *rkey, struct zrndv_nic_work *work)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct shm_rkey key;
	int err = unpack_rkey(link, rkey, &key);

	if (err)
		return err;
	if (zrndv_scopy_uses_mapping(link->scopy_remote))
		return move_claimed(link, span, &key, false, work);
	if (zrndv_word_load_peers(link, key.word) != key.value)
		return -FI_ECANCELED;
	err = move(link, span, &key, false, work);

	/*
	 * The bytes are good only if, after we read them, the buffer was still registered and the
	 * peer still the same program. The fence pairs with the one in zrndv_shm_mem_dereg.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	if (zrndv_word_load_peers(link, key.word) == key.value && zrndv_shm_peer_is_alive(link))
		return err;
	work->stored_unknown |= !err || work->stored_to;
	return err ? err : -FI_ECANCELED;
}

int zrndv_shm_put(struct zrndv_link *base, struct zrndv_memh *memh, const struct zrndv_span *span,
		  const struct zrndv_rkey *rkey, struct zrndv_nic_work *work)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct shm_rkey key;
	int err = unpack_rkey(link, rkey, &key);

	return err ? err : move_claimed(link, span, &key, true, work);
}
