/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Leases, by which we know whether a local peer could still read our chunks or be in the middle of
 * a put to our buffers. Until it cannot, that memory must not be reused.
 *
 * The link's socket cannot tell us, since other code may shut it down while the peer lives. Nor can
 * a pid, which survives exec and may be in another namespace. So for each link we open our arena's
 * memfd anew, lock one byte through that open file (an OFD lock), and send that descriptor to the
 * peer. The lock is the peer's lease. The kernel drops it with the last reference to the open file,
 * be that a message waiting in a socket, a descriptor or a mapping. That is when the peer closes
 * its link, exits or execs. A descriptor that is lent (cm/loan.c) is unlocked first, and the peer
 * locks the one that it opens, so a loan never keeps a dead peer's lease.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/log.h"
#include "nic/shm/state.h"

static struct flock lock_of(uint32_t serial, short type)
{
	return (struct flock){
		.l_type = type, .l_whence = SEEK_SET, .l_start = serial, .l_len = 1
	};
}

/* The lock is a shared one, since the peer may have opened the file anew and not been passed it. */
int zrndv_lease_take(int fd, uint32_t serial)
{
	struct flock lock = lock_of(serial, F_RDLCK);

	return fcntl(fd, F_OFD_SETLK, &lock) ? -errno : 0;
}

int zrndv_lease_grant(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	char path[64];
	int fd, err;

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", shm->arena_fd);
	fd = ZRNDV_FD_OPEN(open(path, O_RDWR | O_CLOEXEC));
	err = fd < 0 ? fd : zrndv_lease_take(fd, link->serial);
	link->lease = !err;
	if (link->lease)
		return fd;
	zrndv_fd_close(&fd);
	if (err == -EMFILE || err == -ENFILE || err == -ENOMEM)
		return err;
	/* A container may have no /proc, and shared memory must work there too. */
	zrndv_info("cannot lock %s (%s), so a socket that hangs up means that the peer has gone",
		   path, fi_strerror(-err));
	return ZRNDV_FD_OPEN(fcntl(shm->arena_fd, F_DUPFD_CLOEXEC, 0));
}

bool zrndv_shm_is_accepted(struct zrndv_shm_link *link)
{
	if (!link->accepted)
		link->accepted = atomic_load(&link->lane->serial) & 1;
	return link->accepted;
}

/* The socket hangs up on exit and on exec. A pidfd stays with its process if the pid is reused. */
static bool socket_is_open(const struct zrndv_shm_link *link)
{
	struct pollfd fds[] = { { link->sock, POLLRDHUP, 0 }, { link->pidfd, POLLIN, 0 } };

	poll(fds, ZRNDV_COUNT(fds), 0);
	return !fds[0].revents && !fds[1].revents;
}

/* Whether the lease's byte is locked; `if_unknown` if the kernel will not say. */
static bool is_locked(const struct zrndv_shm_link *link, bool if_unknown)
{
	struct flock lock = lock_of(link->serial, F_WRLCK);

	if (fcntl(zrndv_shm_of(link->link.nic)->arena_fd, F_OFD_GETLK, &lock))
		return if_unknown;
	return lock.l_type != F_UNLCK;
}

/*
 * Once the peer has accepted, its lease lasts as long as its mappings, which no child inherits.
 * Before that, the lease may lie in a socket that outlives the peer.
 */
bool zrndv_shm_peer_is_alive(struct zrndv_shm_link *link)
{
	if (link->lease && (zrndv_shm_is_accepted(link) || link->sock < 0))
		return is_locked(link, false);
	return socket_is_open(link);
}

bool zrndv_lease_is_held(struct zrndv_shm_link *link)
{
	return link->lease ? is_locked(link, true) : socket_is_open(link);
}
