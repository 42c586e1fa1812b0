import java.io.FileInputStream;
import java.nio.charset.StandardCharsets;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import java.util.Base64;

/** Prints the name that Kafka would give the holder of each certificate, in base64. */
class Subjects {
    public static void main(String[] files) throws Exception {
        CertificateFactory factory = CertificateFactory.getInstance("X.509");
        for (String file : files) {
            X509Certificate certificate = (X509Certificate) factory.generateCertificate(new FileInputStream(file));
            byte[] name = certificate.getSubjectX500Principal().getName().getBytes(StandardCharsets.UTF_8);
            System.out.println(Base64.getEncoder().encodeToString(name));
        }
    }
}
