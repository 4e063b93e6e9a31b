package peer;

import com.amazon.corretto.crypto.provider.AmazonCorrettoCryptoProvider;
import com.goterl.lazysodium.SodiumJava;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.Provider;
import java.security.Security;
import java.security.Signature;
import java.security.SignatureException;
import java.security.spec.X509EncodedKeySpec;
import java.util.HexFormat;
import net.i2p.crypto.eddsa.EdDSAEngine;
import net.i2p.crypto.eddsa.EdDSAPublicKey;
import org.conscrypt.Conscrypt;

/** The Ed25519 libraries for the JVM, each used in its fastest way: all work on a key is done once. */
enum Ed25519 {
  jdk {
    @Override
    Verifier verifier(byte[] key) throws GeneralSecurityException {
      return jca(Security.getProvider("SunEC"), key);
    }
  },
  bouncycastle {
    @Override
    Verifier verifier(byte[] key) {
      var point = org.bouncycastle.math.ec.rfc8032.Ed25519.validatePublicKeyFullExport(key, 0);
      return (message, signature) ->
          org.bouncycastle.math.ec.rfc8032.Ed25519.verify(signature, 0, point, message, 0, message.length);
    }
  },
  corretto {
    @Override
    Verifier verifier(byte[] key) throws GeneralSecurityException {
      // Without its own key factory, it would convert the key for every signature.
      System.setProperty("com.amazon.corretto.crypto.provider.registerEdKeyFactory", "true");
      return jca(AmazonCorrettoCryptoProvider.INSTANCE, key);
    }
  },
  conscrypt {
    @Override
    Verifier verifier(byte[] key) throws GeneralSecurityException {
      return jca(Conscrypt.newProvider(), key);
    }
  },
  libsodium {
    @Override
    Verifier verifier(byte[] key) {
      return (message, signature) ->
          Sodium.LIBRARY.crypto_sign_verify_detached(signature, message, message.length, key) == 0;
    }
  },
  i2p {
    @Override
    Verifier verifier(byte[] key) throws GeneralSecurityException {
      EdDSAEngine engine = new EdDSAEngine();
      engine.initVerify(new EdDSAPublicKey(spec(key)));
      return engine::verifyOneShot;
    }
  };

  /** Checks 64-byte signatures by one key, on one thread. */
  interface Verifier {
    boolean verify(byte[] message, byte[] signature) throws SignatureException;
  }

  private static final class Sodium {
    static final SodiumJava LIBRARY = new SodiumJava();
  }

  abstract Verifier verifier(byte[] key) throws GeneralSecurityException;

  private static X509EncodedKeySpec spec(byte[] key) {
    return new X509EncodedKeySpec(HexFormat.of().parseHex("302a300506032b6570032100" + HexFormat.of().formatHex(key)));
  }

  private static Verifier jca(Provider provider, byte[] key) throws GeneralSecurityException {
    Signature engine = Signature.getInstance("Ed25519", provider);
    engine.initVerify(KeyFactory.getInstance("Ed25519", provider).generatePublic(spec(key)));
    return (message, signature) -> {
      engine.update(message);
      return engine.verify(signature);
    };
  }
}
