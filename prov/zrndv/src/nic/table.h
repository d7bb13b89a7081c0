/* SPDX-License-Identifier: BSD-2-Clause */
/* The table of transports. It is the only list of them: everything else is derived from it. */
#ifndef ZRNDV_NIC_TABLE_H
#define ZRNDV_NIC_TABLE_H

/*
 * A row gives a transport's enumerator, the name that users see, and the descriptor that the
 * transport's folder defines (see nic/transport.h).
 *
 * The rows are in order of preference: the connection manager takes the first transport that both
 * sides allow and that works. A row's position also identifies the transport in the handshake, so
 * a change that moves a released row needs a new ZRNDV_WIRE_VERSION.
 */
#define ZRNDV_TRANSPORT_TABLE(ROW) \
	ROW(ZRNDV_SELF, "self", zrndv_self_transport) \
	ROW(ZRNDV_SHM, "shm", zrndv_shm_transport) \
	ROW(ZRNDV_RC, "rc", zrndv_rc_transport) \
	ROW(ZRNDV_UD, "ud", zrndv_ud_transport) \
	ROW(ZRNDV_TCP, "tcp", zrndv_tcp_transport)

#define ZRNDV_ROW_ENUMERATOR(id, name, descriptor) id,
enum zrndv_transport { ZRNDV_TRANSPORT_TABLE(ZRNDV_ROW_ENUMERATOR) ZRNDV_TRANSPORTS };

#endif
