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
 * its link, exits or execs.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/log.h"
#include "nic/shm/state.h"

static struct flock lock_of(off_t lease)
{
	return (struct flock){
		.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = lease, .l_len = 1
	};
}

int zrndv_lease_grant(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	struct flock lock = lock_of(++shm->leases);
	char path[64];
	int fd, err;

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", shm->arena_fd);
	fd = ZRNDV_FD_OPEN(open(path, O_RDWR | O_CLOEXEC));
	if (fd >= 0 && !fcntl(fd, F_OFD_SETLK, &lock)) {
		link->lease = lock.l_start;
		return fd;
	}
	err = fd < 0 ? fd : -errno;
	zrndv_fd_close(&fd);
	if (err == -EMFILE || err == -ENFILE || err == -ENOMEM)
		return err;
	/* A container may have no /proc, and shared memory must work there too. */
	zrndv_info("cannot lock %s (%s), so a socket that hangs up means that the peer has gone",
		   path, fi_strerror(-err));
	return ZRNDV_FD_OPEN(fcntl(shm->arena_fd, F_DUPFD_CLOEXEC, 0));
}

/* The socket hangs up on exit and on exec. A pidfd stays with its process if the pid is reused. */
bool zrndv_shm_peer_is_alive(struct zrndv_shm_link *link)
{
	struct pollfd fds[] = { { link->sock, POLLRDHUP, 0 }, { link->pidfd, POLLIN, 0 } };

	poll(fds, ZRNDV_COUNT(fds), 0);
	return !fds[0].revents && !fds[1].revents;
}

bool zrndv_lease_is_held(struct zrndv_shm_link *link)
{
	struct flock lock = lock_of(link->lease);

	if (!link->lease)
		return zrndv_shm_peer_is_alive(link);
	return fcntl(zrndv_shm_of(link->link.nic)->arena_fd, F_OFD_GETLK, &lock) ||
	       lock.l_type != F_UNLCK;
}
