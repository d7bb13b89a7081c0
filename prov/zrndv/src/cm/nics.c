/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens a NIC through its transport's descriptor, and adds it to the epoll set. */
#include "cm/nics.h"

#include <sys/epoll.h>

struct zrndv_nic *zrndv_cm_nic(struct zrndv_cm *cm, enum zrndv_transport transport,
			       zrndv_control_fn *control)
{
	/* Transports that share a NIC keep it under the first of them. */
	int first = __builtin_ctz(zrndv_transports_of_nic(transport));
	struct zrndv_watch *watch = &cm->nic_watch[first];
	struct zrndv_nic *nic = cm->nic[first];

	if (nic)
		return nic;
	nic = zrndv_transports[first]->open(&cm->env, control);
	if (!nic)
		return NULL;
	watch->fd = nic->fd;
	if (nic->fd >= 0 && zrndv_watch_set(cm, watch, ZRNDV_ROLE_NIC, EPOLLIN)) {
		nic->ops->destroy(nic);
		return NULL;
	}
	cm->nics |= 1U << first;
	cm->nic[first] = nic;
	return nic;
}
