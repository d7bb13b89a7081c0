/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The shared-memory transport's descriptor, and the opening and closing of its NIC and links.
 *
 * Each side makes its half of a link by itself: shm_create_link makes the ring and takes the lane
 * that we write, so we can send before the peer has answered. The handshake passes two descriptors,
 * that ring's and our arena's, and shm_accept maps the two that come from the peer.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "nic/shm/backend.h"
#include "nic/shm/polling.h"

/* How often to check whether the peers of closed links have let go, and for how many of them. */
#define REAP_EVERY (10 * ZRNDV_MS)
enum { REAP_IN_A_TICK = 32, REAP_IN_A_CLOSE = 2 };

/* The contents of our zrndv_local_address. */
struct shm_address {
	struct zrndv_scopy_attr scopy;
	uint32_t serial;
	uint16_t number;
	uint8_t flags, unused;
};

enum {
	SLEEPS = 1, /* this side may sleep, and so needs waking */
	COLD = 2,   /* its first frames are in its lane */
	LEASE = 4,
};

_Static_assert(sizeof(struct shm_address) == sizeof(struct zrndv_local_address),
	       "part of the wire format");

static bool shm_poll(struct zrndv_nic *nic)
{
	return zrndv_shm_poll(nic, nic->env->callbacks->deliver);
}

static ssize_t shm_send(struct zrndv_link *base, const void *header, size_t header_len,
			const struct zrndv_span *payload, unsigned int flags,
			struct zrndv_nic_work *work)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);

	if (zrndv_likely(link->ring_state == ZRNDV_RING_IN_USE))
		return zrndv_shm_send(base, header, header_len, payload, flags, work);
	assert(!(flags & ZRNDV_SEND_WHOLE));
	return zrndv_shm_send_cold(link, header, header_len, payload);
}

/* Closing loses nothing, since our frames last as long as the peer refers to them. */
static bool shm_finish(struct zrndv_link *link)
{
	/* Release: a reader that sees the goodbye sees every frame before it. */
	atomic_store_explicit(&zrndv_shm_link_of(link)->lane->goodbye, 1, memory_order_release);
	return true;
}

static void shm_tick(struct zrndv_nic *nic, uint64_t now)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);

	zrndv_shm_polling_tick(nic, now);
	zrndv_promotion_tick(shm);
	zrndv_shm_show_polling(shm, now);
	if (zrndv_unlikely(now >= shm->reap_at)) {
		shm->reap_at = now + REAP_EVERY;
		zrndv_closed_reap(shm, REAP_IN_A_TICK);
	}
}

static void unmap_peer(struct zrndv_shm_link *link)
{
	zrndv_memfd_unmap(link->rx, sizeof(struct zrndv_ring_file));
	zrndv_memfd_unmap(link->peer_arena, ZRNDV_ARENA_MIN);
	zrndv_memfd_unmap(link->peer_porch, zrndv_porch_extent(link->peer_number));
	zrndv_memfd_unmap(link->peer_bank, zrndv_bank_extent(link->peer_number));
	link->rx = NULL;
	link->peer_arena = NULL;
	link->peer_porch = NULL;
	link->peer_bank = NULL;
	link->peer_lane = NULL;
	link->peer_words = NULL;
}

static void shm_close(struct zrndv_link *base)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct zrndv_shm *shm = zrndv_shm_of(base->nic);

	assert(!link->closed);
	zrndv_shm_direct_close(link);
	if (link->rx)
		zrndv_shm_remove_reader(link);
	/* A tail beyond anything that can have been written frees all the writer's chunks. */
	if (link->rx && !link->rx_cold)
		atomic_store(&link->rx->tail, link->rx_tail + 2 * ZRNDV_RING_LINES);
	shm->launched -= link->shuttles.launched;
	zrndv_shm_unblock(link);
	zrndv_bank_reclaim(link);
	zrndv_promotion_close(shm, link);
	unmap_peer(link);
	zrndv_scopy_peer_close(link->scopy_local);
	zrndv_scopy_peer_close(link->scopy_remote);
	TAILQ_REMOVE(&shm->links, link, entry);
	shm->link_count--;
	zrndv_closed_reap(shm, REAP_IN_A_CLOSE);
	zrndv_closed_add(shm, link);
}

static void shm_destroy(struct zrndv_nic *nic)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);

	assert(!shm->link_count && TAILQ_EMPTY(&shm->blocked));
	zrndv_closed_destroy(shm);
	if (shm->scopy)
		zrndv_scopy_close(shm->scopy);
	zrndv_memfd_unmap(shm->arena, sizeof(*shm->arena));
	zrndv_fd_close(&shm->arena_fd);
	free(shm->readers);
	free(shm->free_numbers);
	free(shm);
}

static const struct zrndv_nic_ops shm_ops = {
	.poll = shm_poll,
	.tick = shm_tick,
	.arm = zrndv_shm_arm,
	.disarm = zrndv_shm_disarm,
	.destroy = shm_destroy,
	.send = shm_send,
	.drain = zrndv_shm_drain,
	.finish = shm_finish,
	.close = shm_close,
	.mem_reg = zrndv_shm_mem_reg,
	.mem_revoke = zrndv_shm_mem_revoke,
	.mem_dereg = zrndv_shm_mem_dereg,
	.get = zrndv_shm_get,
	.put = zrndv_shm_put,
	.withdraw = zrndv_shm_withdraw,
	.direct = zrndv_shm_direct,
	.grant = zrndv_shm_grant,
	.publish = zrndv_shm_publish_table,
	.peer_polls = zrndv_shm_peer_polls,
	.recall = zrndv_shm_recall,
	.end_recall = zrndv_shm_end_recall,
	.hold = zrndv_shm_hold,
};

static struct zrndv_nic *shm_open_nic(const struct zrndv_nic_env *env, zrndv_control_fn *control)
{
	struct zrndv_shm *shm = calloc(1, sizeof(*shm));

	if (!shm)
		return NULL;
	shm->arena = zrndv_memfd_create("zrndv-arena", ZRNDV_ARENA_MIN, sizeof(*shm->arena),
					&shm->arena_fd);
	if (!shm->arena || zrndv_memfd_back(shm->arena_fd, 0, sizeof(struct zrndv_doorbell))) {
		zrndv_memfd_unmap(shm->arena, sizeof(*shm->arena));
		zrndv_fd_close(&shm->arena_fd);
		free(shm);
		return NULL;
	}
	shm->nic = (struct zrndv_nic){ .ops = &shm_ops, .env = env, .fd = -1, .busy = true };
	shm->scopy = zrndv_scopy_open(env->params, env->stats, &shm->scopy_attr);
	shm->control = control;
	shm->hot_max = env->params->shm_rings;
	TAILQ_INIT(&shm->links);
	TAILQ_INIT(&shm->closed);
	TAILQ_INIT(&shm->hot);
	TAILQ_INIT(&shm->cooling);
	TAILQ_INIT(&shm->blocked);
	zrndv_shm_pool_init(&shm->pool);
	return &shm->nic;
}

/* Makes the memory that we write, and the descriptors by which the peer will map it. */
static int open_our_half(struct zrndv_shm *shm, struct zrndv_shm_link *link,
			 int fds[ZRNDV_LOCAL_FDS])
{
	size_t size = sizeof(struct zrndv_ring_file);

	link->tx = zrndv_memfd_create("zrndv-ring", size, size, &fds[0]);
	fds[1] = link->tx ? zrndv_lease_grant(shm, link) : -errno;
	return fds[1] < 0 ? fds[1] : zrndv_promotion_open(shm, link);
}

static int shm_create_link(struct zrndv_nic *nic, int sock, pid_t pid, struct zrndv_link **out,
			   struct zrndv_local_address *address, int fds[ZRNDV_LOCAL_FDS])
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);
	struct zrndv_shm_link *link = calloc(1, sizeof(*link));
	struct shm_address ours;
	int err;

	if (!link)
		return -FI_ENOMEM;
	link->link = (struct zrndv_link){
		.ops = &shm_ops,
		.nic = nic,
		.transport = ZRNDV_SHM,
		.threshold = 256 * ZRNDV_KIB,
		.segment = ZRNDV_MIB,
		.mover = ZRNDV_MOVER_AUTO,
	};
	link->rx_tail = ZRNDV_RING_START;
	link->serial = ++shm->serial;
	link->sock = sock;
	link->pid = pid;
	link->pidfd = -1;
	err = zrndv_bank_take_lane(shm, link);
	if (err) {
		free(link);
		return err;
	}
	TAILQ_INSERT_TAIL(&shm->links, link, entry);
	shm->link_count++;
	err = open_our_half(shm, link, fds);
	if (err) {
		zrndv_fd_close(&fds[0]);
		zrndv_fd_close(&fds[1]);
		shm_close(&link->link);
		return err;
	}
	/* We may have to register buffers before the peer's attributes come: assume ours. */
	link->scopy_local = zrndv_scopy_peer_open(shm->scopy, &shm->scopy_attr, pid);
	link->link.can_get = link->link.can_put = link->scopy_local;
	ours = (struct shm_address){ shm->scopy_attr, link->serial, link->number,
				     (nic->env->sleeps ? SLEEPS : 0) | (link->lease ? LEASE : 0) |
					     (link->ring_state == ZRNDV_RING_IN_USE ? 0 : COLD),
				     0 };
	memcpy(address->bytes, &ours, sizeof(ours));
	*out = &link->link;
	return 0;
}

/* The large mappings of a cold peer are never touched, and so cost no page tables. */
static int map_peer(struct zrndv_shm_link *link, const int fds[ZRNDV_LOCAL_FDS])
{
	size_t number = link->peer_number, bank = zrndv_bank_offset(zrndv_lane_bank(number));

	if (number >= ZRNDV_LANES ||
	    !zrndv_memfd_is_sound(fds[0], sizeof(struct zrndv_ring_file)) ||
	    !zrndv_memfd_is_sound(fds[1],
				  zrndv_max(ZRNDV_ARENA_MIN, bank + zrndv_bank_extent(number))))
		return -EPROTO;
	if (!(link->peer_arena = zrndv_memfd_attach(fds[1], ZRNDV_ARENA_MIN, PROT_READ)) ||
	    !(link->peer_porch = zrndv_memfd_attach_small(fds[1], 0, zrndv_porch_extent(number))) ||
	    !(link->peer_bank =
		      zrndv_memfd_attach_small(fds[1], bank, zrndv_bank_extent(number))) ||
	    !(link->rx = zrndv_memfd_attach(fds[0], sizeof(struct zrndv_ring_file),
					    PROT_READ | PROT_WRITE)))
		return -errno;
	link->peer_lane = &link->peer_bank->lane[zrndv_lane_place(number)];
	link->peer_words = &link->peer_porch->words[number];
	return 0;
}

/*
 * Our one store to the peer's bank. It misses if the peer has closed the link and taken its lane
 * back. The lane may then carry frames for others, so we turn to the ring, which is the link's own.
 */
static bool announce_acceptance(struct zrndv_shm_link *link)
{
	uint32_t offered = 2 * link->peer_serial;
	struct zrndv_lane *lane = &link->peer_bank->lane[zrndv_lane_place(link->peer_number)];
	bool stands = atomic_compare_exchange_strong(&lane->serial, &offered, offered + 1);

	link->rx_cold &= stands;
	mprotect(link->peer_bank, zrndv_bank_extent(link->peer_number), PROT_READ);
	return stands;
}

static int shm_accept(struct zrndv_link *base, const struct zrndv_local_address *address,
		      const int fds[ZRNDV_LOCAL_FDS])
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct shm_address theirs;
	bool stands;
	int err;

	assert(!link->rx);
	memcpy(&theirs, address->bytes, sizeof(theirs));
	link->peer_number = theirs.number;
	link->peer_serial = theirs.serial;
	link->rx_cold = theirs.flags & COLD;
	err = map_peer(link, fds);
	/* Memory that we cannot map may be salvaged, so the peer must not reuse that either. */
	if (err != -EPROTO && theirs.flags & LEASE) {
		int no_lease = zrndv_lease_take(fds[1], theirs.serial);

		err = err ? err : no_lease;
	}
	if (err) {
		unmap_peer(link);
		return err;
	}
	stands = announce_acceptance(link);
	zrndv_shm_add_reader(link);
	zrndv_promotion_set_lengths(link);
	link->peer_sleeps = theirs.flags & SLEEPS;
	if (link->scopy_local)
		link->scopy_remote = zrndv_scopy_peer_open(zrndv_shm_of(base->nic)->scopy,
							   &theirs.scopy, link->pid);
	base->can_get = base->can_put = link->scopy_remote;
	/* The direct words of a lane that was taken back may be another link's too. */
	base->needs_hold = stands;
	if (stands)
		zrndv_shm_direct_choose(link);
	return 0;
}

static void shm_move_socket(struct zrndv_link *link, int sock)
{
	zrndv_shm_link_of(link)->sock = sock;
}

static bool shm_needs_socket(struct zrndv_link *link)
{
	return !zrndv_shm_link_of(link)->lease;
}

const struct zrndv_transport_desc zrndv_shm_transport = {
	.open = shm_open_nic,
	.event_names = {
		[ZRNDV_SHM_EV_CMA_MOVE] = "cma_move",
		[ZRNDV_SHM_EV_KNEM_MOVE] = "knem_move",
		[ZRNDV_SHM_EV_KNEM_DMA_MOVE] = "knem_dma_move",
		[ZRNDV_SHM_EV_XPMEM_MOVE] = "xpmem_move",
		[ZRNDV_SHM_EV_XPMEM_ATTACH] = "xpmem_attach",
		[ZRNDV_SHM_EV_SHUTTLE] = "shuttle",
		[ZRNDV_SHM_EV_LANE_FRAME] = "lane_frame",
		[ZRNDV_SHM_EV_PROMOTION] = "promotion",
		[ZRNDV_SHM_EV_DEMOTION] = "demotion",
	},
	.reach = ZRNDV_REACH_LOCAL,
	.local = {
		.possible = zrndv_shm_possible,
		.create_link = shm_create_link,
		.accept = shm_accept,
		.wake = zrndv_shm_schedule_poll,
		.move_socket = shm_move_socket,
		.needs_socket = shm_needs_socket,
		.resend = zrndv_shm_resend,
		.salvage = zrndv_shm_salvage,
	},
};
