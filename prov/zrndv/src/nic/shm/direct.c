/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Direct reads and writes between local processes, and their revocation. The kernel checks nothing
 * but that we may reach the peer at all, so the two sides keep to this protocol:
 *
 *	the initiator, for each move               the target, to close a region
 *	1. claim the key, in the link's word       1. take the key out of the region table
 *	2. if `generation` has changed, search     2. change `generation`, on each link
 *	   the table again                         3. wait while that link's claim has the key
 *	3. check the range, and move the bytes
 *	4. end the claim
 *
 * So either the initiator finds the key gone, or the target waits for it. Each link has its own
 * claim, and that of a peer without a lease counts for nothing, so a killed initiator holds up
 * nobody. fabtests/fault/model/direct.pml checks this protocol.
 *
 * KNEM reaches only what has been pinned, so it cannot read the table. It works by grant: the
 * target pins the region on first use, and `unpins` stands in for `generation`.
 */
#include <sched.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/region_table.h"
#include "nic/shm/backend.h"
#include "nic/shm/hold.h"

/*
 * A claim has 32 bits of its key's hash, a count that tells it from the next one, and these bits.
 * It is 0 only while the peer has never made one.
 */
enum { ACTIVE = 1, USED = 2, CLAIM_BITS = 2 };

/*
 * Checking that the pid is still the peer's costs a third of a short move, so one check serves for
 * this long. No process can end, or exec, and have a successor's memory in place that soon.
 */
#define ALIVE_FOR (50 * ZRNDV_US)

/* A larger region is not pinned, and so goes by frames. */
#define PIN_MAX (1024 * ZRNDV_MIB)

enum { KNOWN_BITS = 4 };
/* A change of the table can hide a key from a search. Its owner may be stopped in that change. */
enum { SEARCHES_MAX = 8 };

struct zrndv_known_region {
	struct zrndv_region_entry entry;
	uint64_t generation;
};

struct zrndv_pin {
	const struct zrndv_nic_region *region;
	uint64_t cookie;
	UT_hash_handle hh;
};

struct knem_rkey {
	uint64_t cookie, unpins;
};

void zrndv_shm_direct_choose(struct zrndv_shm_link *link)
{
	const struct zrndv_scopy_peer *peer = link->scopy_remote;

	link->link.direct_max = link->link.segment;
	if (peer && zrndv_scopy_reaches_all(peer))
		link->link.direct = ZRNDV_DIRECT_BY_TABLE;
	else if (peer && zrndv_scopy_has_knem(peer))
		link->link.direct = ZRNDV_DIRECT_BY_GRANT;
	else
		link->link.direct = ZRNDV_DIRECT_NEVER;
}

/* ---- The initiator ---- */

static void claim(struct zrndv_shm_link *link, uint64_t key)
{
	uint32_t low = ++link->direct.claims << CLAIM_BITS | USED | ACTIVE;

	/* Sequentially consistent, as are the target's stores, and the loads of both that follow.
	 */
	atomic_store(&link->peer_words->claim, zrndv_key_hash(key, 32) << 32 | low);
#ifndef __x86_64__
	/* The kernel's loads from the table are not. */
	atomic_thread_fence(memory_order_seq_cst);
#endif
}

/* Release: a target that sees this has all that we wrote, and we read nothing that it writes next.
 */
static void end_claim(struct zrndv_shm_link *link)
{
	atomic_store_explicit(&link->peer_words->claim, USED, memory_order_release);
}

static bool is_alive(struct zrndv_shm_link *link)
{
	uint64_t now = zrndv_now();

	if (now - link->direct.alive_at < ALIVE_FOR)
		return true;
	if (!zrndv_shm_peer_is_alive(link))
		return false;
	link->direct.alive_at = now;
	return true;
}

/* Only the table may give a verdict, though the kernel has the same numbers for its own errors. */
static int peek(void *arg, void *to, uint64_t address, size_t len)
{
	struct zrndv_shm_link *link = arg;

	if (!zrndv_scopy_peek(link->scopy_remote, to, address, len))
		return 0;
	zrndv_shm_direct_choose(link);
	return -FI_EFAULT;
}

static int look_up(struct zrndv_shm_link *link, uint64_t key, struct zrndv_region_entry *entry)
{
	struct zrndv_direct_words *words = link->peer_words;
	uint64_t generation = atomic_load(&words->generation);
	struct zrndv_known_region *known;
	int err = -FI_EBUSY;

	if (!link->direct.known)
		link->direct.known = calloc(1 << KNOWN_BITS, sizeof(*known));
	if (!link->direct.known)
		return -FI_ENOMEM;
	known = &link->direct.known[zrndv_key_hash(key, KNOWN_BITS)];
	if (known->entry.seal && known->entry.key == key && known->generation == generation) {
		*entry = known->entry;
		return 0;
	}
	if (!is_alive(link))
		return -FI_ECONNRESET;
	for (int i = 0; i < SEARCHES_MAX && err == -FI_EBUSY; i++)
		err = zrndv_region_table_find(peek, link, atomic_load(&words->table), key, entry);
	/* A region that peers cannot reach leaves the table with no change of generation. */
	if (!err && entry->seal & (ZRNDV_REGION_READABLE | ZRNDV_REGION_WRITABLE))
		*known = (struct zrndv_known_region){ *entry, generation };
	return err;
}

/* Checks the range against the peer's table, and gives its address there. */
static int find_by_table(struct zrndv_shm_link *link, const struct zrndv_direct_io *io,
			 uint64_t *at)
{
	struct zrndv_region_entry entry;
	int err = look_up(link, io->key, &entry);
	uint64_t first;

	if (err)
		return err;
	first = entry.seal & ZRNDV_REGION_BY_ADDRESS ? entry.base : 0;
	if (!(entry.seal & (io->write ? ZRNDV_REGION_WRITABLE : ZRNDV_REGION_READABLE)) ||
	    !zrndv_range_is_within(io->addr, io->len, first, entry.len))
		return -FI_EACCES;
	*at = entry.base + (io->addr - first);
	return io->write && entry.seal & ZRNDV_REGION_COUNTED ? -FI_EOPNOTSUPP : 0;
}

static int find_by_grant(struct zrndv_shm_link *link, const struct zrndv_direct_io *io,
			 uint64_t *cookie)
{
	struct knem_rkey rkey;

	memcpy(&rkey, io->rkey->bytes, sizeof(rkey));
	*cookie = rkey.cookie;
	if (io->rkey->len != sizeof(rkey) || !rkey.cookie ||
	    rkey.unpins != atomic_load(&link->peer_words->unpins))
		return -FI_ECANCELED;
	return 0;
}

static int move(struct zrndv_shm_link *link, const struct zrndv_direct_io *io, uint64_t cookie,
		uint64_t at, struct zrndv_nic_work *work)
{
	size_t moved;
	int err;

	/* A read harms no other program, so for that it is enough to check afterwards. */
	if ((io->write || zrndv_scopy_uses_mapping(link->scopy_remote)) && !is_alive(link))
		return -FI_ECONNRESET;
	err = zrndv_scopy_move_at(link->scopy_remote, &io->local, cookie, at, io->write, &moved);
	if (!io->write && !is_alive(link))
		return -FI_ECONNRESET;
	if (!err)
		return 0;
	work->stored_unknown = moved == SIZE_MAX;
	work->stored_to = work->stored_unknown ? 0 : moved;
	zrndv_shm_direct_choose(link);
	return -FI_EFAULT;
}

int zrndv_shm_direct(struct zrndv_link *base, const struct zrndv_direct_io *io,
		     struct zrndv_nic_work *work)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	uint64_t cookie = 0, at = io->rkey ? io->offset : 0;
	int err;

	assert(base->direct && !io->rkey == (base->direct == ZRNDV_DIRECT_BY_TABLE));
	claim(link, io->key);
	if (!(atomic_load(&link->peer_words->access) &
	      (io->write ? ZRNDV_PEER_PUTS : ZRNDV_PEER_GETS)))
		err = -FI_EOPNOTSUPP;
	else
		err = io->rkey ? find_by_grant(link, io, &cookie) : find_by_table(link, io, &at);
	if (!err && io->local.len)
		err = move(link, io, cookie, at, work);
	end_claim(link);
	return err;
}

/* The claim keeps the count from being freed, since the link's close waits for any key. */
int zrndv_shm_peek_received(struct zrndv_shm_link *link, uint64_t *received)
{
	struct zrndv_direct_words *words = link->peer_words;
	int err = -FI_EOPNOTSUPP;

	if (link->link.direct != ZRNDV_DIRECT_BY_TABLE)
		return err;
	claim(link, 0);
	if (atomic_load(&words->access) && is_alive(link))
		err = peek(link, received, atomic_load(&words->received), sizeof(*received));
	/* Pairs with the target's store of that count. */
	atomic_thread_fence(memory_order_acquire);
	end_claim(link);
	return err;
}

/* ---- The target ---- */

/* Waits for the end of the peer's present claim, if it is on *key. NULL stands for any key. */
static void wait_out(struct zrndv_shm_link *link, const uint64_t *key)
{
	uint64_t seen = atomic_load(&link->words->claim);

	if (!(seen & ACTIVE) || (key && seen >> 32 != zrndv_key_hash(*key, 32)))
		return;
	while (atomic_load(&link->words->claim) == seen && zrndv_lease_is_held(link))
		sched_yield();
}

void zrndv_shm_publish_table(struct zrndv_link *base, const struct zrndv_region_table *table,
			     unsigned int access, const uint64_t *received)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct zrndv_direct_words *words = link->words;

	link->direct.received = received;
	/* The peer cannot recall until it has access, and must then find our true count. */
	if (base->needs_hold)
		zrndv_shm_release(link);
	if (!link->scopy_local)
		return;
	atomic_store(&words->table, (uintptr_t)&table->root);
	atomic_store(&words->received, (uintptr_t)received);
	if (atomic_exchange(&words->access, access) & ~access)
		wait_out(link, NULL);
}

void zrndv_shm_direct_close(struct zrndv_shm_link *link)
{
	if (atomic_exchange(&link->words->access, 0))
		wait_out(link, NULL);
	free(link->direct.known);
	link->direct.known = NULL;
}

static struct zrndv_pin *pin_of(struct zrndv_shm *shm, const struct zrndv_nic_region *region)
{
	struct zrndv_pin *pin;

	HASH_FIND_PTR(shm->directs.pins, &region, pin);
	return pin;
}

static struct zrndv_pin *add_pin(struct zrndv_shm *shm, const struct zrndv_nic_region *region)
{
	struct iovec memory = { zrndv_pointer(region->base), region->len };
	struct zrndv_pin *pin = malloc(sizeof(*pin));

	if (pin &&
	    !zrndv_scopy_pin(shm->scopy, memory, region->access & ZRNDV_PEER_PUTS, &pin->cookie)) {
		pin->region = region;
		HASH_ADD_PTR(shm->directs.pins, region, pin);
		if (zrndv_hash_added(pin))
			return pin;
		zrndv_scopy_unpin(shm->scopy, pin->cookie);
	}
	free(pin);
	return NULL;
}

int zrndv_shm_grant(struct zrndv_link *base, const struct zrndv_nic_region *region,
		    struct zrndv_rkey *rkey)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct zrndv_shm *shm = zrndv_shm_of(base->nic);
	struct zrndv_pin *pin = pin_of(shm, region);

	if (!pin && shm->scopy && region->len <= PIN_MAX)
		pin = add_pin(shm, region);
	if (!pin)
		return -FI_ENOMEM;
	rkey->len = sizeof(struct knem_rkey);
	memcpy(rkey->bytes, &(struct knem_rkey){ pin->cookie, atomic_load(&link->words->unpins) },
	       rkey->len);
	return 0;
}

void zrndv_shm_withdraw(struct zrndv_nic *nic, const struct zrndv_nic_region *region)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);
	struct zrndv_shm_link *link;
	struct zrndv_pin *pin;

	if (!(region->access & (ZRNDV_PEER_GETS | ZRNDV_PEER_PUTS)))
		return;
	pin = pin_of(shm, region);
	/* A peer whose first claim we do not see below will see the table as it is now. */
	atomic_thread_fence(memory_order_seq_cst);
	TAILQ_FOREACH(link, &shm->links, entry) {
		if (pin)
			atomic_fetch_add(&link->words->unpins, 1);
		if (!atomic_load(&link->words->claim))
			continue;
		atomic_fetch_add(&link->words->generation, 1);
		wait_out(link, &region->key);
	}
	if (!pin)
		return;
	zrndv_scopy_unpin(shm->scopy, pin->cookie);
	HASH_DELETE(hh, shm->directs.pins, pin);
	free(pin);
}
