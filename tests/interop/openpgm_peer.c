/* An OpenPGM source and receiver on eth0. Usage: openpgm_peer GROUP PORT
 *
 * Sends each line of hex on stdin as one payload, and prints each payload that arrives as one.
 */

#include <arpa/inet.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <pgm/pgm.h>

#define MAX_PAYLOAD 32768
#define MILLISECONDS 1000
#define MTU 1032 /* A fragment then holds 960 bytes, a multiple of 16. */
#define MAX_UNFRAGMENTED (MTU - 28 - 24)

static pgm_sock_t *sock;
static pgm_error_t *error;
static _Alignas(64) unsigned char payload[MAX_PAYLOAD + 20];

static void require(bool done, const char *what) {
    if (!done) {
        fprintf(stderr, "%s failed: %s\n", what, error ? error->message : "no reason given");
        exit(1);
    }
}

static void set(int option, const void *value, socklen_t size) {
    require(pgm_setsockopt(sock, IPPROTO_PGM, option, value, size), "pgm_setsockopt");
}

static void set_number(int option, int value) { set(option, &value, sizeof value); }

static void set_timers(void) {
    const int heartbeats[] = {10 * MILLISECONDS, 20 * MILLISECONDS, 50 * MILLISECONDS};
    set(PGM_HEARTBEAT_SPM, heartbeats, sizeof heartbeats);
    set_number(PGM_AMBIENT_SPM, 100 * MILLISECONDS);
    set_number(PGM_PEER_EXPIRY, 300000 * MILLISECONDS);
    set_number(PGM_SPMR_EXPIRY, 50 * MILLISECONDS);
    set_number(PGM_NAK_BO_IVL, 10 * MILLISECONDS);
    set_number(PGM_NAK_RPT_IVL, 50 * MILLISECONDS);
    set_number(PGM_NAK_RDATA_IVL, 50 * MILLISECONDS);
    set_number(PGM_NAK_DATA_RETRIES, 200);
    set_number(PGM_NAK_NCF_RETRIES, 200);
}

static void join(const char *address, int port) {
    require(pgm_init(&error), "pgm_init");
    require(pgm_socket(&sock, AF_INET, SOCK_SEQPACKET, IPPROTO_UDP, &error), "pgm_socket");
    set_number(PGM_UDP_ENCAP_UCAST_PORT, port);
    set_number(PGM_UDP_ENCAP_MCAST_PORT, port);
    set_number(PGM_MTU, MTU);
    set_number(PGM_TXW_SQNS, 4096);
    set_number(PGM_RXW_SQNS, 4096);
    set_timers();

    struct pgm_sockaddr_t own = {.sa_port = port, .sa_addr.sport = 4321};
    require(pgm_gsi_create_from_string(&own.sa_addr.gsi, "openpgm peer", -1), "making a GSI");
    struct pgm_interface_req_t interface = {.ir_interface = if_nametoindex("eth0")};
    require(pgm_bind3(sock, &own, sizeof own, &interface, sizeof interface, &interface,
                      sizeof interface, &error),
            "pgm_bind3");

    struct sockaddr_in group = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(address)};
    struct group_req request = {.gr_interface = interface.ir_interface};
    memcpy(&request.gr_group, &group, sizeof group);
    set(PGM_JOIN_GROUP, &request, sizeof request);
    set(PGM_SEND_GROUP, &request, sizeof request);
    set_number(PGM_MULTICAST_LOOP, 0);
    set_number(PGM_MULTICAST_HOPS, 1);
    set_number(PGM_NOBLOCK, 1);
    require(pgm_connect(sock, &error), "pgm_connect");
}

static void send_line(const char *line) {
    size_t size = strlen(line) / 2;
    /* pgm_send crashes unless the data has the alignment, modulo 16, of its place in the packet.
     * The options of a fragment move that place by 20 bytes. */
    unsigned char *data = payload + (size > MAX_UNFRAGMENTED ? 20 : 0);
    for (size_t index = 0; index < size; index++)
        sscanf(line + 2 * index, "%2hhx", &data[index]);
    int status;
    do
        status = pgm_send(sock, data, size, NULL);
    while (status == PGM_IO_STATUS_WOULD_BLOCK || status == PGM_IO_STATUS_RATE_LIMITED);
    require(status == PGM_IO_STATUS_NORMAL, "pgm_send");
}

/* pgm_recv also runs the timers and answers NAKs. */
static void print_arrivals(void) {
    size_t size;
    int status;
    while ((status = pgm_recv(sock, payload, sizeof payload, 0, &size, &error)) ==
           PGM_IO_STATUS_NORMAL) {
        for (size_t index = 0; index < size; index++)
            printf("%02x", payload[index]);
        puts("");
    }
    require(status != PGM_IO_STATUS_RESET && status != PGM_IO_STATUS_ERROR, "pgm_recv");
    fflush(stdout);
}

static void log_to_stderr(const int level, const char *message, void *unused) {
    fprintf(stderr, "%s\n", message);
}

int main(int argc, char **argv) {
    static char line[2 * MAX_PAYLOAD + 2];
    struct pollfd input = {.fd = 0, .events = POLLIN};
    require(argc == 3, "reading the arguments");
    setvbuf(stdin, NULL, _IONBF, 0); /* poll() cannot see a line that waits in a buffer. */
    pgm_log_set_handler(log_to_stderr, NULL);
    join(argv[1], atoi(argv[2]));
    puts("ready");
    for (;;) {
        print_arrivals();
        if (poll(&input, 1, 2) > 0) {
            if (!fgets(line, sizeof line, stdin))
                return 0;
            send_line(line);
        }
    }
}
