/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of the shared-memory NIC, of its links, and of the memory that they share. */
#include "nic/shm/shm.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "nic/shm/ring.h"

/* How often to ask whether the readers of closed links have let go of our chunks. */
#define RETIRE_EVERY (10 * ZRNDV_MS)

/* A forked child has no business with our rings, and must not keep them alive. */
static void *map(int fd, size_t size)
{
	void *at;

	zrndv_fd_lock();
	at = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (at != MAP_FAILED)
		madvise(at, size, MADV_DONTFORK);
	zrndv_fd_unlock();
	return at == MAP_FAILED ? NULL : at;
}

static void unmap(void *at, size_t size)
{
	if (at)
		munmap(at, size);
}

/* Sealed against shrinking and backed for `backed` bytes, since a missing page is a SIGBUS. */
static bool shape(int fd, size_t size, size_t backed)
{
	struct rlimit limit;

	/* Past this limit the kernel does not just refuse: it sends SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size) {
		errno = EFBIG;
		return false;
	}
	return !ftruncate(fd, (off_t)size) &&
	       !TEMP_FAILURE_RETRY(fallocate(fd, 0, 0, (off_t)backed)) &&
	       !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
}

static void *create(const char *name, size_t size, size_t backed, int *fd)
{
	void *at = NULL;

	*fd = ZRNDV_FD_OPEN(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (*fd < 0)
		errno = -*fd;
	else if (shape(*fd, size, backed))
		at = map(*fd, size);
	if (at)
		return at;
	if (errno != EMFILE)
		zrndv_alert("cannot make shared memory: %s; %slocal peers are reached by TCP, if "
			    "FI_ZRNDV_TRANSPORTS allows it",
			    fi_strerror(errno), errno == EFBIG ? "raise ulimit -f, or " : "");
	zrndv_fd_close(fd);
	return NULL;
}

static void *attach(int fd, size_t size)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat stat;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &stat) ||
	    stat.st_size != (off_t)size) {
		errno = EPROTO;
		return NULL;
	}
	return map(fd, size);
}

static bool shm_poll(struct zrndv_nic *nic)
{
	return zrndv_shm_poll(nic, nic->env->callbacks->deliver);
}

/* The ring and the chunks outlive us for as long as the peer has them, even unread. */
static bool shm_finish(struct zrndv_link *link)
{
	atomic_store_explicit(&zrndv_shm_link_of(link)->tx->goodbye, 1, memory_order_release);
	return true;
}

void zrndv_shm_link_free(struct zrndv_shm_link *link)
{
	unmap(link->tx, sizeof(*link->tx));
	zrndv_fd_close(&link->sock);
	free(link);
}

/* Frees the closed links whose readers have since let go. */
static void retire_again(struct zrndv_shm *shm)
{
	struct zrndv_shm_link *link;

	ZRNDV_FOREACH_SAFE(link, &shm->pool.holders, holder_entry)
		if (link->closed)
			zrndv_shm_pool_retire(link, zrndv_lease_is_held(link));
}

static void shm_tick(struct zrndv_nic *nic, uint64_t now)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);

	zrndv_bell_tick(nic, now);
	if (zrndv_unlikely(now >= shm->retire_at)) {
		shm->retire_at = now + RETIRE_EVERY;
		retire_again(shm);
	}
}

static void shm_close(struct zrndv_link *base)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	bool still_read = link->held && zrndv_lease_is_held(link);
	bool needs_socket = still_read && !link->lease;

	if (link->rx) {
		zrndv_bell_remove(link);
		/* Past all that can have been written, which gives the writer its chunks back. */
		atomic_store(&link->rx->tail, link->rx_tail + 2 * ZRNDV_RING_LINES);
	}
	zrndv_shm_unblock(link);
	unmap(link->rx, sizeof(*link->rx));
	unmap(link->peer_home, sizeof(*link->peer_home));
	if (link->exposer)
		zrndv_single_part(link->exposer);
	if (link->mover)
		zrndv_single_part(link->mover);
	zrndv_fd_close(&link->pidfd);
	/* The peer may never read on. With no lease, its end of the socket says when it cannot. */
	if (needs_socket)
		shutdown(link->sock, SHUT_WR);
	link->sock = needs_socket ? ZRNDV_FD_OPEN(fcntl(link->sock, F_DUPFD_CLOEXEC, 0)) : -1;
	retire_again(zrndv_shm_of(base->nic));
	zrndv_shm_pool_retire(link, still_read);
}

static void shm_destroy(struct zrndv_nic *nic)
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);
	struct zrndv_shm_link *link;

	ZRNDV_FOREACH_SAFE(link, &shm->pool.holders, holder_entry)
		zrndv_shm_link_free(link);
	if (shm->single)
		zrndv_single_close(shm->single);
	unmap(shm->home, sizeof(*shm->home));
	zrndv_fd_close(&shm->home_fd);
	free(shm->readers);
	free(shm->free_bells);
	free(shm);
}

static const struct zrndv_nic_ops shm_ops = {
	.poll = shm_poll,
	.tick = shm_tick,
	.arm = zrndv_bell_arm,
	.disarm = zrndv_bell_disarm,
	.destroy = shm_destroy,
	.send = zrndv_shm_send,
	.drain = zrndv_shm_drain,
	.finish = shm_finish,
	.close = shm_close,
	.mem_reg = zrndv_direct_prepare,
	.mem_dereg = zrndv_direct_release,
	.get = zrndv_direct_get,
	.put = zrndv_direct_put,
};

struct zrndv_nic *zrndv_shm_open(const struct zrndv_nic_env *env)
{
	struct zrndv_shm *shm = calloc(1, sizeof(*shm));

	if (!shm)
		return NULL;
	shm->home =
		create("zrndv-home", sizeof(*shm->home), sizeof(shm->home->bell), &shm->home_fd);
	if (!shm->home) {
		free(shm);
		return NULL;
	}
	shm->nic = (struct zrndv_nic){ .ops = &shm_ops, .env = env, .fd = -1, .busy = true };
	shm->single = zrndv_single_open(env->params, env->stats, &shm->card);
	TAILQ_INIT(&shm->blocked);
	zrndv_shm_pool_init(&shm->pool);
	return &shm->nic;
}

int zrndv_shm_link(struct zrndv_nic *nic, int sock, pid_t pid, struct zrndv_link **out,
		   struct zrndv_shm_card *card, int fds[ZRNDV_SHM_FDS])
{
	struct zrndv_shm *shm = zrndv_shm_of(nic);
	struct zrndv_shm_link *link = calloc(1, sizeof(*link));

	if (!link)
		return -FI_ENOMEM;
	link->tx = create("zrndv-ring", sizeof(*link->tx), sizeof(*link->tx), &fds[0]);
	fds[1] = link->tx ? zrndv_lease_grant(shm, link) : -errno;
	if (fds[1] < 0) {
		int err = fds[1];

		zrndv_shm_sent(fds);
		unmap(link->tx, sizeof(*link->tx));
		free(link);
		return err;
	}
	link->head = link->tx_tail = link->rx_tail = ZRNDV_RING_START;
	atomic_init(&link->tx->tail, ZRNDV_RING_START);
	link->sock = sock;
	link->pid = pid;
	link->pidfd = -1;
	/* We may expose buffers before the peer's card comes, so suppose that it is like ours. */
	if (shm->single)
		link->exposer = zrndv_single_meet(shm->single, &shm->card, pid);
	link->link = (struct zrndv_link){
		.ops = &shm_ops,
		.nic = nic,
		.transport = ZRNDV_SHM,
		.threshold = 256 * ZRNDV_KIB,
		.rts_eager_len = 64 * ZRNDV_KIB,
		.segment = 128 * ZRNDV_KIB,
		.can_get = link->exposer,
		.can_put = link->exposer,
		.mover = ZRNDV_MOVER_COPY,
	};
	*card = (struct zrndv_shm_card){ shm->card, nic->env->sleeps };
	*out = &link->link;
	return 0;
}

void zrndv_shm_sent(int fds[ZRNDV_SHM_FDS])
{
	zrndv_fd_close(&fds[0]);
	zrndv_fd_close(&fds[1]);
}

int zrndv_shm_accept(struct zrndv_link *base, const struct zrndv_shm_card *card,
		     const int fds[ZRNDV_SHM_FDS])
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	int err;

	link->peer_home = attach(fds[1], sizeof(*link->peer_home));
	if (!link->peer_home)
		return -errno;
	mprotect(link->peer_home->pool, sizeof(link->peer_home->pool), PROT_READ);
	link->rx = attach(fds[0], sizeof(*link->rx));
	if (!link->rx)
		return -errno;
	err = zrndv_bell_add(link);
	if (err) {
		unmap(link->rx, sizeof(*link->rx));
		link->rx = NULL;
		return err;
	}
	link->peer_sleeps = card->sleeps;
	if (link->exposer)
		link->mover = zrndv_single_meet(zrndv_shm_of(base->nic)->single, &card->single,
						link->pid);
	base->can_get = base->can_put = link->mover;
	return 0;
}
