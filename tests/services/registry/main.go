// A Schema Registry for tests: franz-go's, which keeps its schemas in memory.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"log"
	"net/http"
	"os"

	"github.com/twmb/franz-go/pkg/sr/srfake"
)

func main() {
	listen := flag.String("listen", "", "the address to serve on")
	authorization := flag.String("authorization", "", "the Authorization header that each request must have")
	pem := flag.String("pem", "", "serve TLS with the key and the certificate in this file")
	clientCA := flag.String("client-ca", "", "demand a client certificate of this authority")
	flag.Parse()

	server := &http.Server{Addr: *listen, Handler: srfake.NewRegistry(srfake.WithAuth(*authorization)).Handler()}
	if *pem == "" {
		log.Fatal(server.ListenAndServe())
	}
	if *clientCA != "" {
		authority, err := os.ReadFile(*clientCA)
		if err != nil {
			log.Fatal(err)
		}
		server.TLSConfig = &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
		server.TLSConfig.ClientCAs.AppendCertsFromPEM(authority)
	}
	log.Fatal(server.ListenAndServeTLS(*pem, *pem))
}
